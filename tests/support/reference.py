"""Slow, plain float64 metrics from all the rows at once, written from the definitions."""

import numpy as np
from scipy.optimize import brentq
from sklearn import metrics


def rows(probs, labels):
    return np.moveaxis(probs, 1, -1).reshape(-1, probs.shape[1]).astype(np.float64), labels.ravel()


def smooth_ece(confidence, right):
    # Rows are merged on a grid far finer than any bandwidth that occurs.
    places, where = np.unique(confidence.round(4), return_inverse=True)
    residuals = np.bincount(where, confidence - right) / len(right)
    grid = (np.arange(1500) + 0.5) / 1500

    def error(sigma):
        images = [2 * turn + sign * places for turn in range(-2, 3) for sign in (1, -1)]
        kernel = sum(np.exp(-0.5 * ((grid[:, None] - image) / sigma) ** 2) for image in images)
        return np.abs(kernel @ residuals).mean() / (sigma * np.sqrt(2 * np.pi))

    return brentq(lambda sigma: error(sigma) - sigma, 1e-3, 1, xtol=2e-5)


def labelled(probs, labels, smooth=True):
    probs, labels = rows(probs, labels)
    probs, labels = probs[labels >= 0], labels[labels >= 0]
    count, predicted, confidence = len(labels), probs.argmax(1), probs.max(1)
    right = predicted == labels
    bins = np.minimum((confidence * 15).astype(int), 14)
    gaps = {b: abs((confidence - right)[bins == b].mean()) for b in np.unique(bins)}
    order = np.argsort(np.sort(probs, 1)[:, :-1].sum(1), kind="stable")
    errors, k = np.cumsum(~right[order]), np.arange(1, count + 1)
    within = k[errors <= 0.05 * k + 1e-9]
    return {
        "accuracy": right.mean(),
        "mean_accuracy": metrics.recall_score(
            labels, predicted, labels=np.unique(labels), average="macro"
        ),
        "miou": metrics.jaccard_score(labels, predicted, average="macro"),
        "nll": -np.log(probs[k - 1, labels]).mean(),
        "brier": ((probs - np.eye(probs.shape[1])[labels]) ** 2).sum(1).mean(),
        "entropy": -(probs * np.log(probs + 1e-300)).sum(1).mean(),
        "ece": sum(gap * (bins == b).mean() for b, gap in gaps.items()),
        "mce": max(gap for b, gap in gaps.items() if (bins == b).mean() >= 0.001),
        "adaptive_ece": sum(
            abs(part.sum()) for part in np.array_split((confidence - right)[order][::-1], 15)
        )
        / count,
        "aurc": (errors / k).mean(),
        "augrc": (errors / count).mean(),
        "coverage_at_5_risk": within[-1] / count if len(within) else None,
        "risk_at_80_coverage": (errors / k)[-(-4 * count // 5) - 1],
    } | ({"smooth_ece": smooth_ece(confidence, right)} if smooth else {})


def detection(known, unknown):
    truth, scores = np.r_[np.zeros(len(known)), np.ones(len(unknown))], np.r_[known, unknown]
    false, true, _ = metrics.roc_curve(truth, scores, drop_intermediate=False)
    return {
        "auroc": metrics.roc_auc_score(truth, scores),
        "aupr": metrics.average_precision_score(truth, scores),
        "fpr95": false[np.argmax(true >= 0.95)],
    }


def pavpu(probs, labels, threshold):
    entropy, right, agree = -(probs * np.log(probs + 1e-30)).sum(1), probs.argmax(1) == labels, []
    for image in range(len(labels)):
        for top in range(0, labels.shape[1], 16):
            for left in range(0, labels.shape[2], 16):
                patch = image, slice(top, top + 16), slice(left, left + 16)
                if (known := labels[patch] >= 0).any():
                    agree.append(
                        (right[patch][known].mean() > 0.5)
                        != (entropy[patch][known].mean() > threshold)
                    )
    return np.mean(agree)


SUMS = {"accuracy", "mean_accuracy", "miou", "nll", "brier", "entropy", "ece", "mce"}


def assert_close(found, expected):
    """Sums within 1e-6, and what comes from histograms within 2e-4."""
    for name, value in expected.items():
        if value is None:
            assert found[name] is None or np.isnan(found[name]), name
        else:
            assert abs(found[name] - value) <= (1e-6 if name in SUMS else 2e-4), (
                name,
                found[name],
                value,
            )
