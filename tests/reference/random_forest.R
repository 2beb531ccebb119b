# Writes the reference values of test_r_parity.py. From the project's root: Rscript tests/reference/random_forest.R
# The committed files come from randomForest 4.7-1.2.
suppressMessages(library(randomForest))

cohort <- function(name) read.csv(sprintf("biomark/datasets/cohorts/%s.csv.gz", name))
coarse <- cohort("colon")[, 1:14]
coarse[, -(1:2)] <- floor(coarse[, -(1:2)] * 2)  # twelve features with a few values each
cases <- list(
  leukemia = cohort("leukemia"), colon = cohort("colon"), prostate = cohort("prostate"), srbct = cohort("srbct"),
  coarse = coarse, coarse_nodesize = coarse
)

rows <- list()
for (case in names(cases)) for (seed in 1:4) {
  set.seed(seed)
  data <- cases[[case]]
  forest <- randomForest(
    as.matrix(data[, -(1:2)]), factor(data$label),
    ntree = 5000, importance = TRUE, nodesize = if (case == "coarse_nodesize") 10 else 1
  )
  measures <- list(votes = c(t(forest$votes)), importance = importance(forest, type = 1, scale = FALSE)[, 1])
  for (measure in names(measures)) {
    rows[[length(rows) + 1]] <- data.frame(case, measure, seed, value = signif(measures[[measure]], 4))
  }
}
write.csv(do.call(rbind, rows), gzfile("tests/reference/random_forest.csv.gz"), row.names = FALSE)
