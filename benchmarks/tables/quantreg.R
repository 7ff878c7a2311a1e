# Times one of quantreg's dense solvers, for linear_peers.py.
# Usage: Rscript quantreg.R FILE ROWS METHOD QUANTILE ALPHA EPS
# FILE holds doubles by column: y, then X. Prints CPU seconds, the intercept and the coefficients.
suppressMessages(library(quantreg))
arguments <- commandArgs(trailingOnly = TRUE)
n <- as.integer(arguments[2])
tau <- as.numeric(arguments[4])
eps <- as.numeric(arguments[6])
values <- matrix(readBin(arguments[1], "double", file.size(arguments[1]) / 8), nrow = n)
y <- values[, 1]
X <- cbind(1, values[, -1])
rm(values)
# rq.fit.lasso charges lambda / 2 for each unit of |w|.
lambda <- c(0, rep(2 * n * as.numeric(arguments[5]), ncol(X) - 1))
fit <- switch(arguments[3],
  fn = function() rq.fit.fnb(X, y, tau, eps = eps),
  pfn = function() rq.fit.pfn(X, y, tau, eps = eps),
  lasso = function() rq.fit.lasso(X, y, tau, lambda, eps = eps)
)
set.seed(0)
seconds <- c()
while (length(seconds) < 5 && sum(seconds) < 3) {
  time <- system.time(result <- suppressWarnings(fit()))
  seconds <- c(seconds, time[["user.self"]] + time[["sys.self"]])
}
cat(sprintf("%.17g", c(median(seconds), result$coefficients)))
