# Reference values for the conditional logit, random effects and the jackknife.
# Run from this folder: Rscript make_r_grouped_values.R
suppressMessages({library(survival); library(lme4); library(sandwich); library(jsonlite)})
errors <- function(v) unname(sqrt(diag(as.matrix(v))))
out <- list(versions = sapply(c("base", "survival", "lme4", "sandwich"),
  function(p) as.character(packageVersion(p)), simplify = FALSE))

# 316 people answer 24 questions each. Every seventh row goes, so that the groups differ in size.
answers <- transform(VerbAgg, y = 1 * (r2 == "Y"), shift = (seq_along(r2) %% 5) / 10,
  male = 1 * (Gender == "M"), own = 1 * (situ == "self"), shout = 1 * (btype == "shout"))
answers <- answers[seq_len(nrow(answers)) %% 7 != 0, ]

conditional <- function(fit) list(params = unname(coef(fit)), errors = errors(vcov(fit)),
  llnull = fit$loglik[1], llf = fit$loglik[2])
tight <- coxph.control(eps = 1e-11, toler.chol = 1e-13)
out$conditional <- list(
  people = conditional(clogit(y ~ own * shout + strata(id), answers, control = tight)),
  offset = conditional(clogit(y ~ own + offset(shift) + strata(id), answers, control = tight)),
  questions = conditional(clogit(y ~ Anger + male + strata(item), answers, control = tight)),
  # With one event in a group Breslow's likelihood is the exact one, and it has robust errors.
  matched = conditional(clogit(case ~ spontaneous + induced + strata(stratum) + cluster(stratum),
    subset(infert, ave(case, stratum, FUN = sum) == 1), method = "breslow", control = tight)))

control <- glmerControl("bobyqa", tolPwrss = 1e-13, optCtrl = list(rhoend = 1e-9))
random <- function(link, points) {
  fit <- glmer(y ~ own + shout + male + offset(shift) + (1 | id), answers, binomial(link),
    nAGQ = points, control = control)
  list(params = unname(c(fixef(fit), getME(fit, "theta"))), errors = errors(vcov(fit)),
    llf = as.numeric(logLik(fit)))
}
out$random <- list(logit_1 = random("logit", 1), logit_3 = random("logit", 3),
  logit_25 = random("logit", 25), probit_25 = random("probit", 25))

sample <- transform(read.csv("sample.csv"), w = weight / mean(weight))
jackknife <- function(fit) errors(vcovJK(fit, cluster = sample$firm, center = "estimate"))
out$jackknife <- list(LPM = jackknife(lm(y ~ x + d, sample)),
  Logit = jackknife(glm(y ~ x + d, binomial, sample, control = glm.control(1e-14))))

write_json(out, "r_grouped_values.json", digits = 12, auto_unbox = TRUE, pretty = TRUE)
