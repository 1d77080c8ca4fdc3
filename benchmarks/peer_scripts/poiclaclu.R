# Usage: poiclaclu.R plda_train|cluster COUNTS.tsv SHEET.tsv VARIABLE
# Times PoiClaClu with its defaults. Reading the files and dropping the genes without reads aren't timed.
library(PoiClaClu)
arguments <- commandArgs(trailingOnly = TRUE)
counts <- as.matrix(read.delim(arguments[2], row.names = 1, check.names = FALSE))
x <- t(counts[rowSums(counts) > 0, ])
y <- as.integer(factor(read.delim(arguments[3], row.names = 1)[rownames(x), arguments[4]]))

set.seed(1)
seconds <- system.time(
  if (arguments[1] == "plda_train") {
    # Classify is the only way to fit the final model, and it needs samples to predict.
    Classify(x, y, x[1:2, ], rho = Classify.cv(x, y)$bestrho)
  } else {
    cutree(hclust(PoissonDistance(x)$dd), max(y))
  }
)[["elapsed"]]
cat(sprintf('\n{"seconds": %f}\n', seconds))
