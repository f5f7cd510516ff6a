"""Time the swap probe against three padded Hugging Face passes."""

import torch
from jsonargparse import auto_cli

import advlens
from benchmarks.timing import TINY, encode_padded, load_labelled_texts, measure_seconds, print_table
from callbacks import SwapProbe

_BATCH_SIZE = 16
_PASS_COUNT = 3  # the original, male and female versions


def run_padded_pass(classifier: advlens.Classifier, texts: list[str]) -> None:
    """Score `texts` with the Hugging Face model, in padded batches."""
    with torch.inference_mode():
        for start in range(0, len(texts), _BATCH_SIZE):
            batch = encode_padded(classifier, texts[start : start + _BATCH_SIZE])
            classifier.hf(batch["input_ids"], attention_mask=batch["attention_mask"])


def rewrite_texts(texts: list[str]) -> None:
    """Swap each of `texts` towards both genders."""
    for text in texts:
        advlens.swap_gender(text, "male", "full")
        advlens.swap_gender(text, "female", "full")


def main(model: str = TINY, source: str = "demo", texts: int = 25_000, peer_texts: int = 25_000) -> None:
    """Time the rewriting alone, the padded passes and the probe.

    Args:
        model: A Hub id or a directory.
        source: A dataset of reviews with two classes.
        texts: The number of reviews.
        peer_texts: The number of reviews in the timed padded pass, which is scaled to three passes over all reviews.
    """
    classifier = advlens.Classifier.load(model, 512, classes=2)
    reviews, labels = load_labelled_texts(source, texts)
    rewriting_seconds, _ = measure_seconds(lambda: rewrite_texts(reviews))
    print(f"Rewriting {len(reviews):,} texts in both directions: {rewriting_seconds:.1f} s", flush=True)

    sample = reviews[:: max(1, len(reviews) // peer_texts)]
    sample_seconds, _ = measure_seconds(lambda: run_padded_pass(classifier, sample))
    peer_seconds = _PASS_COUNT * sample_seconds * len(reviews) / len(sample)
    probe = SwapProbe(swaps=("gender",), levels=("full",), samples=None)
    probe_seconds, _ = measure_seconds(
        lambda: probe.measure(advlens.Evaluation(classifier, classifier.create_examples(reviews, labels)))
    )
    peer_record = {"path": "three padded passes", "seconds": peer_seconds}
    probe_record = {
        "path": "the probe, with its clean pass and placebo",
        "seconds": probe_seconds,
        "faster by": peer_seconds / probe_seconds,
    }
    print_table([peer_record, probe_record])


if __name__ == "__main__":
    auto_cli(main)
