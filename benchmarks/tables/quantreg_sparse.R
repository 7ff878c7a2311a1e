# Times quantreg's sparse solver, for linear_families.py.
# Usage: Rscript quantreg_sparse.R FILE ROWS COLUMNS QUANTILE
# FILE holds doubles: y, then a CSR matrix's starts, columns and values, counted from 1.
# Prints the CPU seconds and the coefficients.
suppressMessages(library(quantreg))
arguments <- commandArgs(trailingOnly = TRUE)
shape <- as.integer(arguments[2:3])
input <- file(arguments[1], "rb")
y <- readBin(input, "double", shape[1])
starts <- as.integer(readBin(input, "double", shape[1] + 1))
count <- tail(starts, 1) - 1
columns <- as.integer(readBin(input, "double", count))
values <- readBin(input, "double", count)
X <- new("matrix.csr", ra = values, ja = columns, ia = starts, dimension = shape)
room <- list(tmpmax = shape[2]^2, nnzlmax = shape[2]^2, nsubmax = shape[2]^2, warn.mesg = FALSE)
time <- system.time(fit <- rq.fit.sfn(X, y, as.numeric(arguments[4]), control = room))
cat(sprintf("%.17g", c(time[["user.self"]] + time[["sys.self"]], fit$coefficients)))
