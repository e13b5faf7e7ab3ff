"""What the manifest's keys mean, for a reader of the report."""

METRICS = {
    "rows": ("Rows", ""),
    "impressions": ("Impressions", "That the rows stand for"),
    "clicks": ("Clicks", "Or whatever else the label marks"),
    "auc": ("AUC", "How often a click outranks a non-click. Chance is 0.5"),
    "auc_low": ("AUC, at least", "With 95% confidence"),
    "auc_high": ("AUC, at most", ""),
    "gauc": ("GAUC", "AUC within a request"),
    "ndcg": ("NDCG", "How near the top of its request a click ranks. The best is 1"),
    "logloss": ("Log loss", "The error of the probabilities. Lower is better"),
    "normalized_entropy": ("Normalised entropy", "Log loss over that of the plain click rate"),
    "calibration": ("Calibration", "Predicted over observed clicks. The best is 1"),
}
COSTS = {
    "auc_drop": ("Fall in AUC", "{:.5f}"),
    "logloss_rise": ("Rise in log loss", "{:.3%}"),
    "mean_shift": ("Shift of the mean probability", "{:.3%}"),
    "logit_p99": ("Move of the logit, for 99% of rows at most", "{:.3f}"),
    "logit_worst": ("Move of the logit, at the worst found", "{:.3f}"),
}
