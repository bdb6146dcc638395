"""The neighbours of logit: discriminants, naive Bayes and the perceptron."""
