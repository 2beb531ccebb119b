# Writes the reference values of test_varselrf_paper.py. From the project's root: Rscript tests/reference/pamr.R
# The committed file comes from pamr 1.57.
suppressMessages(library(pamr))

rows <- list()
for (case in c("colon", "srbct")) {
  table <- read.csv(sprintf("biomark/datasets/cohorts/%s.csv.gz", case))
  data <- list(x = t(as.matrix(table[, -(1:2)])), y = factor(table$label))
  folds <- split(seq_along(data$y), (seq_along(data$y) - 1) %% 10)
  capture.output(fit <- pamr.train(data), cv <- pamr.cv(fit, data, folds = folds))
  measures <- list(
    threshold = fit$threshold, n_features = fit$nonzero, error = cv$error, log_likelihood = cv$loglik,
    probabilities = c(t(pamr.predict(fit, data$x, fit$threshold[21], type = "posterior")))
  )
  for (measure in names(measures)) {
    rows[[length(rows) + 1]] <- data.frame(case, measure, value = signif(measures[[measure]], 10))
  }
}
write.csv(do.call(rbind, rows), gzfile("tests/reference/pamr.csv.gz"), row.names = FALSE)
