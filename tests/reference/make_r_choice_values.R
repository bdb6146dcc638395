# Writes r_choice_values.json: nested and mixed logits from R's mlogit, on public data.
# Run it in this folder: Rscript make_r_choice_values.R
suppressMessages({
  library(mlogit)
  library(jsonlite)
})

# mlogit's errors are those of the outer product of the scores.
described <- function(fit) {
  list(
    llf = as.numeric(logLik(fit)),
    params = as.list(coef(fit)),
    opg = as.list(setNames(sqrt(diag(solve(crossprod(fit$gradient)))), colnames(fit$gradient)))
  )
}

data("TravelMode", package = "AER")
travel <- function(rows) dfidx(rows, idx = c("individual", "mode"), choice = "choice")
nests <- list(public = c("train", "bus"), other = c("air", "car"))
nested <- function(rows, ...) {
  mlogit(
    choice ~ gcost + wait | income, travel(rows), nests = nests, reflevel = "air",
    tol = 1e-14, ftol = 1e-14, steptol = 1e-14, ...
  )
}
whole <- nested(TravelMode)
plain <- mlogit(choice ~ gcost + wait | income, travel(TravelMode), reflevel = "air")
dearer <- transform(TravelMode, gcost = gcost + 20 * (mode == "train"))
weighted <- mlogit(
  choice ~ gcost + wait | income, travel(TravelMode), nests = nests, reflevel = "air",
  weights = size, tol = 1e-14, ftol = 1e-14, steptol = 1e-14
)

data("Train", package = "mlogit")
Train$choiceid <- seq_len(nrow(Train))
train <- dfidx(
  Train, shape = "wide", varying = 4:11, sep = "_", choice = "choice",
  idx = list(c("choiceid", "id")), idnames = c(NA, "alt")
)
# With a lognormal coefficient mlogit stops short of the maximum, so that is checked by quadrature.
mixed <- function(formula, ...) described(mlogit(formula, train, halton = NA, panel = TRUE, ...))

values <- list(
  mlogit = as.character(packageVersion("mlogit")),
  nested = c(described(whole), list(
    lr = lrtest(whole, plain)$Chisq[2],
    shares_with_dearer_train = as.list(colMeans(predict(whole, travel(dearer))))
  )),
  nested_weighted = list(params = as.list(coef(weighted))),
  mixed_normal = mixed(
    choice ~ price + time + change + comfort | 0, rpar = c(time = "n", change = "n"), R = 2000
  )
)
write_json(values, "r_choice_values.json", auto_unbox = TRUE, digits = 12, pretty = TRUE)
