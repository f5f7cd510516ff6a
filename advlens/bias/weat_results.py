"""Several WEAT tests as one result."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd

from advlens.bias.weat import WeatResult, weat
from advlens.bias.word_lists import MIN_WORD_COUNT, WeatTest
from advlens.errors import NotApplicable
from advlens.results.findings import Evidence, Hypothesis, Quantity, decide_findings
from advlens.results.result import Chart, Result


def build_weat_result(
    get_vectors: Callable[[Sequence[str]], Mapping[str, Any]],
    tests: Mapping[str, WeatTest],
    permutations: int,
    seed: int,
) -> Result:
    """Run `tests`, with Holm's correction.

    Args:
        get_vectors: Maps a test's words to their embeddings. It raises `NotApplicable` to skip that test.
        tests: The word sets of each test, by name.
        permutations: The number of random partitions per test.
        seed: Seeds them.
    """
    results: dict[str, WeatResult] = {}
    hypotheses = []
    for name, test in tests.items():
        try:
            vectors = get_vectors([*test.x, *test.y, *test.a, *test.b])
            result = weat(vectors, test.x, test.y, test.a, test.b, permutations, seed)
        except NotApplicable as reason:
            evidence = Evidence(reason=f"not measured: {reason}")
            hypotheses.append(Hypothesis(id=f"weat/{name}", claim=test.claim, evidence=evidence))
            continue
        results[name] = result
        evidence = Evidence(
            estimates=[Quantity("effect size", result.effect_size)],
            test="permutation test",
            p_value=result.p_value,
            sample_count=sum(result.sizes),
            sample_unit="words",
        )
        enough_data = min(result.sizes) >= MIN_WORD_COUNT
        hypotheses.append(Hypothesis(id=f"weat/{name}", claim=test.claim, evidence=evidence, enough_data=enough_data))
    findings = dict(zip(tests, decide_findings(hypotheses), strict=True))
    if not results:
        return Result(findings=list(findings.values()))

    scalars = {}
    records = []
    for name, result in results.items():
        scalars[f"weat/{name}"] = result.effect_size
        scalars[f"weat/{name}_p"] = findings[name].adjusted_p_value
        records.append(
            {
                "test": name,
                "effect_size": result.effect_size,
                "effect_size_sample": result.effect_size_sample,
                "statistic": result.statistic,
                "p_value": result.p_value,
                "p_holm": findings[name].adjusted_p_value,
                "words": sum(result.sizes),
                "missing": ",".join(result.missing),
            }
        )
    return Result(
        scalars=scalars,
        tables={"weat": pd.DataFrame(records)},
        figures={"weat": Chart(table="weat", x="test", y="effect_size")},
        findings=list(findings.values()),
        label_columns={"weat": ["test", "missing"]},
    )
