# Fits a crossed table by maximum likelihood. Prints the seconds, the log-likelihood and the variances.
suppressMessages(library(lme4))
table <- read.csv(commandArgs(TRUE)[1], colClasses = c("factor", "factor", "numeric"))
seconds <- system.time(fit <- lmer(value ~ 1 + (1 | X) + (1 | Y), table, REML = FALSE))[["elapsed"]]
parts <- VarCorr(fit)
cat(sprintf("%.17g", c(seconds, logLik(fit), parts$X[1], parts$Y[1], sigma(fit)^2)), "\n")
