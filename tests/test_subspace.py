import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import advlens
from advlens.linalg import Subspace, SubspaceFitter, sample_random_basis
from advlens.subspace.perturbations import fit_gradient_subspace
from advlens.subspace.projection import make_projection


@given(st.integers(0, 99), st.integers(1, 60))
def test_streaming_equals_the_svd_of_the_whole_matrix(seed, chunk_size):
    matrix = torch.randn(60, 5, generator=torch.Generator().manual_seed(seed)) * 3.0 ** torch.arange(5) + 1
    fitter = SubspaceFitter(5)
    for chunk in matrix.split(chunk_size):
        fitter.update(chunk)
    subspace = fitter.compute_subspace()
    _, singular_values, basis = torch.linalg.svd(matrix.double())
    torch.testing.assert_close(subspace.singular_values, singular_values.float())
    torch.testing.assert_close((subspace.basis @ basis.T.float()).abs(), torch.eye(5), atol=1e-4, rtol=0)


def test_fit_subspace_is_the_svd_of_the_attacks_perturbations(model, held_out):
    attack = advlens.PGD("l2")
    examples = model.create_examples(*held_out)
    delta = attack.perturb(model, examples.tokens, examples.labels).delta
    _, singular_values, basis = torch.linalg.svd(delta, full_matrices=False)
    subspace = advlens.fit_subspace(model, *held_out, attack)
    torch.testing.assert_close(subspace.singular_values[:10], singular_values[:10], rtol=1e-3, atol=0)
    assert abs(subspace.basis[0] @ basis[0]) > 0.999


def test_effective_rank_and_overlap_have_their_analytic_values():
    subspace = Subspace(torch.eye(40), torch.tensor([2.0] * 7 + [0.0] * 33))
    assert subspace.effective_rank == pytest.approx(7)
    assert subspace.compute_overlap(subspace, 4) == pytest.approx(1)
    overlap_sum = 0
    for seed in range(30):
        overlap_sum += subspace.compute_overlap(Subspace(sample_random_basis(40, seed), subspace.singular_values), 10)
    assert overlap_sum / 30 == pytest.approx(10 / 40, abs=0.02)


@given(st.integers(1, 8))
def test_keep_and_remove_split_an_embedding_orthogonally(k):
    embeddings = torch.arange(24.0).view(3, 8).sin()
    directions = sample_random_basis(8, 0)[:k]
    component = make_projection(directions, "keep")(embeddings)
    residual = make_projection(directions, "remove")(embeddings)
    torch.testing.assert_close(component + residual, embeddings)
    assert (residual @ directions.T).abs().max() < 1e-5


def test_a_projection_converts_its_directions_once_and_ignores_autocast():
    directions = torch.eye(4, dtype=torch.float64)[:2]
    project = make_projection(directions, "keep")
    embeddings = torch.full((1, 4), 1.001, requires_grad=True)
    with torch.inference_mode():
        project(embeddings)
    directions.zero_()
    with torch.autocast("cpu", torch.bfloat16):
        projected = project(embeddings)
    assert torch.equal(projected, torch.tensor([[1.001, 1.001, 0, 0]]))
    assert torch.autograd.grad(projected.sum(), embeddings)[0].tolist() == [[1, 1, 0, 0]]


def test_the_projection_table_agrees_with_the_stored_basis_and_the_reported_k(standard_run):
    run = advlens.Run(standard_run)
    table = pd.read_csv(standard_run / "results" / "projection.csv")
    assert set(table.basis) == {"adversarial", "random", "data"}
    assert set(table["mode"]) == {"keep", "remove"}
    keep_rows = table.query("basis == 'adversarial' and mode == 'keep'").set_index("k")
    k = run.scalars["projection/k_for_power_adversarial"]
    assert keep_rows.power[k] >= 0.96
    assert (keep_rows.power[keep_rows.index < k] < 0.96).all()
    assert k < run.scalars["projection/k_for_power_random"]
    assert keep_rows.accuracy[128] == run.metrics["test/accuracy"]
    torch.testing.assert_close(run.subspace.basis @ run.subspace.basis.T, torch.eye(128), atol=1e-5, rtol=0)


def test_the_gradient_subspace_is_the_svd_of_the_hugging_face_gradient(model, held_out):
    texts, labels = held_out
    examples = model.create_examples(texts[:8], labels[:8])
    gradients = []
    for text, label in zip(examples.texts, examples.labels.tolist(), strict=True):
        embeddings = model.table[model.tokenize([text]).ids][None].requires_grad_()
        (logits,) = model.hf(inputs_embeds=embeddings).logits
        (gradient,) = torch.autograd.grad(logits[1 - label] - logits[label], embeddings)
        gradients.append(gradient[0, 1:-1])
    _, singular_values, basis = torch.linalg.svd(torch.cat(gradients), full_matrices=False)
    subspace = fit_gradient_subspace(model, examples)
    assert subspace.singular_values[:8].tolist() == pytest.approx(singular_values[:8].tolist(), rel=1e-3)
    assert abs(subspace.basis[0] @ basis[0]) == pytest.approx(1, abs=1e-3)


def test_two_norms_agree_on_the_top_directions_more_than_chance(standard_run):
    overlaps = advlens.Run(standard_run).table("agreement").set_index("between").overlap
    assert overlaps["unrelated subspaces"] == 12 / 128
    assert 3 * 12 / 128 < overlaps["linf and l2"] < 1
