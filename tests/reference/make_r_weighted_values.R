# Reference values on sample.csv, under each kind of weight.
# Run from this folder: Rscript make_r_weighted_values.R
suppressMessages({library(AER); library(survey); library(logistf); library(jsonlite)})
tight <- glm.control(epsilon = 1e-15, maxit = 100)
errors <- function(v) unname(sqrt(diag(v)))
sample <- transform(read.csv("sample.csv"), id = seq_along(y))
samples <- list(
  unweighted = transform(sample, w = 1),
  frequency = transform(sample[rep(sample$id, sample$copies), ], w = 1),
  survey = transform(sample, w = weight / mean(weight)))
out <- list(versions = sapply(c("base", "AER", "sandwich", "survey", "logistf"),
  function(p) as.character(packageVersion(p)), simplify = FALSE))

for (weighting in names(samples)) {
  data <- samples[[weighting]]
  first <- match(1:4, data$id)
  one_index <- function(fit, standardized, cooks) list(
    HC2 = errors(vcovHC(fit, "HC2")), HC3 = errors(vcovHC(fit, "HC3")),
    leverage = unname(hatvalues(fit)[first]), cooks_distance = unname(cooks[first]),
    standardized_residual = unname(standardized[first]))
  logit <- suppressWarnings(glm(y ~ x + d, binomial, data, weights = w, control = tight))
  line <- lm(y ~ x + d, data, weights = w)
  own <- list(
    Logit = one_index(logit, rstandard(logit, type = "pearson"), cooks.distance(logit)),
    LPM = one_index(line, rstandard(line), cooks.distance(line)))

  for (units in c("1", "firm")) {
    design <- svydesign(reformulate(units), weights = ~w, data = data)
    own$svyglm[[units]] <- errors(vcov(svyglm(y ~ x + d, design, family = quasibinomial, control = tight)))
  }

  two_stage <- ivreg(y ~ d + x + x2 | d + i1 + i2 + i3 + z, data = data, weights = w)
  own$two_stage$params <- unname(coef(two_stage))
  covariances <- list(robust = function(fit) sandwich(fit, adjust = TRUE),
    cluster = function(fit) vcovCL(fit, data$firm, type = "HC1"))
  for (kind in names(covariances)) {
    covariance <- covariances[[kind]]
    # Sanderson and Windmeijer: regress one regressor on the other by 2SLS, and test the
    # instruments on what is left. The Wald statistic is divided by 4 - 2 + 1, not by 4.
    conditional <- function(one, other) {
      data$left <- residuals(ivreg(data[[one]] ~ d + data[[other]] | d + i1 + i2 + i3 + z,
        data = data, weights = w), type = "response")
      wide <- lm(left ~ d + i1 + i2 + i3 + z, data, weights = w)
      4 * waldtest(wide, lm(left ~ d, data, weights = w), vcov = covariance(wide))$F[2] / 3
    }
    stage <- residuals(lm(cbind(x, x2) ~ d + i1 + i2 + i3 + z, data, weights = w))
    short <- lm(y ~ d + x + x2, data, weights = w)
    long <- lm(y ~ d + x + x2 + stage, data, weights = w)
    own$two_stage[[kind]] <- list(errors = errors(covariance(two_stage)),
      x = conditional("x", "x2"), x2 = conditional("x2", "x"),
      exogeneity = waldtest(long, short, vcov = covariance(long))$F[2])
  }

  if (weighting != "survey") {
    diagnostics <- summary(two_stage, diagnostics = TRUE)$diagnostics
    own$two_stage$classical <- list(errors = errors(vcov(two_stage)),
      exogeneity = unname(diagnostics["Wu-Hausman", c("statistic", "df1", "df2")]),
      sargan = unname(diagnostics["Sargan", c("statistic", "df1")]))
  }

  firth <- logistf(y ~ x + d, data, weights = w, pl = FALSE,
    control = logistf.control(maxit = 500, lconv = 1e-12, gconv = 1e-11, xconv = 1e-11))
  own$firth <- list(params = unname(coef(firth)), penalized = unname(firth$loglik["full"]),
    lr = unname(2 * (firth$loglik["full"] - firth$loglik["null"])))
  out[[weighting]] <- own
}

write_json(out, "r_weighted_values.json", digits = 12, auto_unbox = TRUE, pretty = TRUE)
