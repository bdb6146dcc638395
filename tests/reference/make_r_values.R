# Reference values for which statsmodels has no answer, or a wrong one.
# Run from this folder: Rscript make_r_values.R
suppressMessages({
  library(AER); library(MASS); library(nnet); library(ordinal); library(logistf)
  library(mlogit); library(e1071); library(marginaleffects); library(jsonlite)
})
options(marginaleffects_numDeriv = list(method = "Richardson"))
tight <- glm.control(epsilon = 1e-14, maxit = 100)
errors <- function(v) unname(sqrt(diag(v)))
both <- function(x) list(estimate = x$estimate, std_error = x$std.error)
out <- list(versions = sapply(
  c("base", "sandwich", "marginaleffects", "ordinal", "logistf", "mlogit", "MASS", "e1071"),
  function(p) as.character(packageVersion(p)), simplify = FALSE))

data(SwissLabor)
swiss <- transform(SwissLabor, cohort = round(age * 10), w = 1 + (seq_along(age) %% 7) / 2)
f <- participation ~ foreign + income + age + I(age^2) + education + youngkids + foreign:education
logit <- glm(f, binomial, swiss, control = tight)
out$logit <- list(
  params = unname(coef(logit)),
  HC1 = errors(vcovHC(logit, "HC1")), HC2 = errors(vcovHC(logit, "HC2")),
  HC3 = errors(vcovHC(logit, "HC3")), opg = errors(vcovOPG(logit)),
  cluster = errors(vcovCL(logit, ~cohort, type = "HC0")),
  two_way = errors(vcovCL(logit, ~ cohort + education, type = "HC0", multi0 = FALSE)),
  age = both(avg_slopes(logit, variables = "age")),
  foreign = both(avg_slopes(logit, variables = "foreign")),
  education_by_foreign = both(avg_slopes(logit, variables = "education", by = "foreign")),
  income_eyex = both(avg_slopes(logit, variables = "income", slope = "eyex")),
  at_youngkids = both(avg_predictions(logit, variables = list(youngkids = c(0, 1)), type = "response")),
  age_3_to_5 = both(avg_comparisons(logit, variables = list(age = c(3, 5)))),
  lr_age = anova(update(logit, ~ . - age - I(age^2)), logit)$Deviance[2],
  score_age = anova(update(logit, ~ . - age - I(age^2)), logit, test = "Rao")$Rao[2],
  leverage = unname(hatvalues(logit)[1:5]), cooks = unname(cooks.distance(logit)[1:5]),
  deviance = unname(residuals(logit)[1:5]), pearson = unname(residuals(logit, "pearson")[1:5]),
  profile = unname(suppressMessages(confint(profile(logit, del = 0.02, maxsteps = 200)))["income", ]))
probit <- glm(f, binomial("probit"), swiss, control = tight)
out$probit <- list(expected = errors(vcov(probit)), leverage = unname(hatvalues(probit)[1:5]))
surveyed <- glm(f, quasibinomial, swiss, weights = w, control = tight)
out$survey <- list(params = unname(coef(surveyed)), HC0 = errors(sandwich(surveyed)),
  age = both(avg_slopes(surveyed, variables = "age", wts = "w", vcov = sandwich(surveyed))))
out$poly <- unname(coef(glm(participation ~ poly(age, 4), binomial, swiss, control = tight)))
out$null_without_intercept <- -glm(participation ~ 0 + age, binomial, swiss)$null.deviance / 2

swiss$y <- as.numeric(swiss$participation == "yes")
lpm <- lm(update(f, y ~ .), swiss)
out$lpm <- list(cluster = errors(vcovCL(lpm, ~cohort)), breusch_pagan = unname(bptest(lpm)$statistic))

births <- transform(birthwt, many = as.numeric(ftv > 4))
exact <- logistf.control(maxit = 500, lconv = 1e-12, gconv = 1e-11, xconv = 1e-11)
firth <- logistf(low ~ lwt + smoke + many, births, control = exact,
  plcontrol = logistpl.control(maxit = 500, lconv = 1e-11, xconv = 1e-11))
out$firth <- list(params = unname(coef(firth)), low = unname(firth$ci.lower),
  high = unname(firth$ci.upper), p = unname(firth$prob))

ordered <- clm(Sat ~ Infl + Type + Cont, weights = Freq, data = housing, control = list(gradTol = 1e-11))
out$ordered <- list(params = as.list(coef(ordered)), errors = as.list(sqrt(diag(vcov(ordered)))))

women <- carData::Womenlf
several <- multinom(partic ~ children + hincome, women, reltol = 1e-16, maxit = 1000, trace = FALSE)
out$multinomial <- list(params = c(t(coef(several))), hincome = both(avg_slopes(several, variables = "hincome")))

data(TravelMode)
travel <- dfidx(TravelMode, idx = c("individual", "mode"), choice = "choice")
choice <- mlogit(choice ~ vcost + travel | size, travel, reflevel = "car", tol = 1e-14, ftol = 1e-14)
fewer <- mlogit(choice ~ vcost + travel | size, travel, reflevel = "car", tol = 1e-14, ftol = 1e-14,
  alt.subset = c("car", "train", "bus"))
out$conditional <- list(params = as.list(coef(choice)), errors = as.list(sqrt(diag(vcov(choice)))),
  HC0 = as.list(sqrt(diag(sandwich(choice)))), iia = c(hmftest(choice, fewer)$statistic))

rows <- c(1, 50, 120, 200)
glass <- lda(type ~ RI + Na + Mg + Al, fgl, prior = rep(1 / 6, 6))
out$lda <- list(scalings = unname(abs(glass$scaling)), shares = glass$svd^2 / sum(glass$svd^2),
  posterior = unname(predict(glass, fgl[rows, ])$posterior),
  scores = unname(abs(predict(glass, fgl[rows, ])$x)),
  wilks = summary(manova(cbind(RI, Na, Mg, Al) ~ type, fgl), test = "Wilks")$stats[1, 2])
bayes <- naiveBayes(partic ~ hincome + children + region, women, laplace = 2)
out$naive_bayes <- unname(predict(bayes, women[rows, ], type = "raw"))

write_json(out, "r_values.json", digits = 12, auto_unbox = TRUE, pretty = TRUE)
