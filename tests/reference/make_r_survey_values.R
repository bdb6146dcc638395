# Reference values for survey designs. Run from this folder: Rscript make_r_survey_values.R
suppressMessages({library(survey); library(jsonlite)})
data <- read.csv("survey_sample.csv")
data$rate <- ave(data$psu, data$stratum, FUN = max) / data$psus
data$people <- 10 * data$psus + 100
data$village <- paste(data$stratum, data$psu)
data$villages <- 50
tight <- glm.control(epsilon = 1e-14, maxit = 100)
design <- function(..., ids = ~psu, strata = ~stratum, rows = data)
  svydesign(ids = ids, strata = strata, weights = ~w, data = rows, nest = TRUE, ...)
logit <- function(design, f = y ~ x + d) svyglm(f, design, family = quasibinomial, control = tight)
kept <- function(fit) list(params = unname(coef(fit)), cov = unname(vcov(fit)))

whole <- design()
out <- list(version = as.character(packageVersion("survey")))
out$nested <- kept(logit(whole))
out$counts <- kept(logit(design(fpc = ~psus)))
out$rates <- kept(logit(design(fpc = ~rate)))
out$rows <- kept(logit(design(ids = ~1)))
out$rows_fpc <- kept(logit(design(ids = ~1, fpc = ~people)))
out$no_strata <- kept(logit(design(ids = ~village, strata = NULL, fpc = ~villages)))
out$subset <- kept(logit(subset(whole, inside == 1)))
out$subset_fpc <- kept(logit(subset(design(fpc = ~psus), inside == 1)))
out$subset_rows <- kept(logit(subset(design(ids = ~1), inside == 1)))
out$some_strata <- kept(logit(subset(whole, stratum > "b")))
out$missing <- kept(logit(whole, y ~ gappy + d))
out$linear <- kept(svyglm(y ~ x + d, design(fpc = ~psus)))
out$ordered <- kept(svyolr(factor(level) ~ x + d, whole, control = list(reltol = 1e-15)))

fit <- logit(whole)
out$df <- list(whole = degf(whole), some_strata = degf(subset(whole, stratum > "b")),
               subset = degf(subset(whole, inside == 1)))
replicated <- function(design) as.svrepdesign(design, type = "JKn", mse = TRUE)
out$jackknife <- kept(logit(replicated(whole)))
out$jackknife_fpc <- kept(logit(replicated(design(fpc = ~psus))))
out$population <- sum(weights(whole))
out$conf_int <- unname(confint(fit, ddf = degf(whole)))
out$wald <- as.numeric(regTermTest(fit, ~ x + d, df = Inf)$chisq)
data$index <- as.numeric(predict(fit))
out$link <- kept(logit(design(rows = data), y ~ index + I(index^2)))
out$first_stage <- kept(svyglm(x ~ d + z1 + z2, whole))
data$fitted <- as.numeric(fitted(svyglm(y ~ x + d, whole)))
# RESET's scores: the residual times what the regressors leave of each power.
scores <- residuals(lm(cbind(fitted^2, fitted^3) ~ x + d, data, weights = w)) * (data$y - data$fitted)
out$reset <- kept(svytotal(scores, whole))

# The average effect of d, with the influence of both the rows and the coefficients.
unconditional <- function(inside) {
  fit <- logit(subset(design(fpc = ~psus), inside))
  x <- model.matrix(~ x + d, data)
  w <- data$w * inside
  at <- function(d) { x[, "d"] <- d; list(x = x, p = drop(plogis(x %*% coef(fit)))) }
  one <- at(1); zero <- at(0); own <- at(data$d)
  effect <- one$p - zero$p
  gradient <- colSums(w * (dlogis(qlogis(one$p)) * one$x - dlogis(qlogis(zero$p)) * zero$x)) / sum(w)
  bread <- solve(crossprod(x, w * own$p * (1 - own$p) * x))
  data$u <- inside * ((effect - weighted.mean(effect, w)) / sum(w) +
    drop(((data$y - own$p) * x) %*% bread %*% gradient))
  as.numeric(SE(svytotal(~u, design(fpc = ~psus, rows = data))))
}
out$unconditional <- list(whole = unconditional(data$inside >= 0), subset = unconditional(data$inside == 1))

alone <- subset(data, !(stratum %in% c("a", "e") & psu == 2))
for (rule in c("certainty", "adjust", "average")) {
  options(survey.lonely.psu = rule)
  out[[rule]] <- kept(logit(design(rows = alone)))
  out[[paste0(rule, "_fpc")]] <- kept(logit(design(rows = alone, fpc = ~psus)))
}
write_json(out, "r_survey_values.json", digits = NA, auto_unbox = TRUE, pretty = TRUE)
