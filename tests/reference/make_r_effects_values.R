# Effects of a logit on sample.csv, by marginaleffects.
# Run from this folder: Rscript make_r_effects_values.R
suppressMessages({library(marginaleffects); library(sandwich); library(jsonlite)})
options(marginaleffects_numDeriv = list(method = "Richardson"))
sample <- read.csv("sample.csv")
out <- list(versions = sapply(c("base", "marginaleffects", "sandwich"),
  function(p) as.character(packageVersion(p)), simplify = FALSE))
samples <- list(
  unweighted = transform(sample, w = 1),
  frequency = transform(sample[rep(seq_along(sample$y), sample$copies), ], w = 1),
  survey = transform(sample, w = weight / mean(weight)))
pair <- function(found) list(found$estimate, found$std.error)

for (weighting in names(samples)) {
  data <- samples[[weighting]]
  fit <- suppressWarnings(glm(y ~ x * d + z + I(z^2), binomial, data, weights = w,
    control = glm.control(epsilon = 1e-15, maxit = 100)))
  V <- vcovCL(fit, ~firm, type = "HC0")
  treated <- subset(data, d == 1)
  spread <- sqrt(sum(data$w * (data$z - weighted.mean(data$z, data$w))^2) / (nrow(data) - 1))
  change <- function(variables, ..., rows = data)
    pair(avg_comparisons(fit, variables = variables, newdata = rows, wts = "w", vcov = V, ...))
  step <- function(size) change(list(z = data.frame(low = data$z, high = data$z + size)))
  out[[weighting]] <- list(
    treated = change("d", rows = treated),
    scenario = pair(avg_predictions(fit, newdata = transform(treated, z = 1.2 * z), wts = "w",
      vcov = V, type = "response")),
    step = step(0.5),
    sd = step(spread),
    ratio = change("d", comparison = "lnratioavg"),
    odds_ratio = change("d", comparison = "lnoravg"),
    pairwise = pair(avg_predictions(fit, by = "level", wts = "w", vcov = V, type = "response",
      hypothesis = ~pairwise)))
}
write_json(out, "r_effects_values.json", digits = 12, auto_unbox = FALSE)
