"""The rating sheet's key, completed sheets and agreement."""

import numpy as np
import pytest

from advlens import InputError
from advlens.ratings import build_ratings_result, compute_krippendorff_alpha, read_key, read_sheet

KEY = "id,version,label,classes\nitem-1,original,HUM,HUM|LOC\nitem-2,adversarial,LOC,HUM|LOC\n"
SHEET = "id,label,naturalness\nitem-1,hum,5\nitem-2,HUM,2.0\n"


def compute_scalars(tmp_path, key_content=KEY, sheet_content=SHEET):
    (tmp_path / "key.csv").write_text(key_content)
    (tmp_path / "sheet.csv").write_text(sheet_content)
    key = read_key(tmp_path / "key.csv")
    return build_ratings_result(key, {"rater": read_sheet(tmp_path / "sheet.csv", key)}).scalars


@pytest.mark.parametrize("key", [KEY, KEY.replace("original", "Original "), KEY.upper(), KEY.replace(",", " ; ")])
def test_a_key_is_read_in_any_case_and_spacing(tmp_path, key):
    scalars = compute_scalars(tmp_path, key)
    names = ["original/accuracy", "adversarial/accuracy", "original/naturalness", "adversarial/naturalness"]
    assert [scalars[name] for name in names] == [1, 0, 5, 2]


@pytest.mark.parametrize(
    ("key", "sheet", "message"),
    [
        (KEY.replace("original", "orig"), SHEET, "line 2: the version 'orig'"),
        (KEY.replace("item-2", "item-1"), SHEET, "line 3: the id 'item-1' occurs twice"),
        (KEY.replace(",LOC,", ",NUM,"), SHEET, "line 3: the label 'num'"),
        (KEY, SHEET.replace("2.0", "2.5"), "line 3: the naturalness '2.5'"),
        (KEY, "id,label,naturalness\nitem-1,,\n", "has no ratings"),
        (SHEET, SHEET, "0 columns named version"),
    ],
)
def test_an_invalid_key_or_sheet_is_rejected(tmp_path, key, sheet, message):
    with pytest.raises(InputError, match=message):
        compute_scalars(tmp_path, key, sheet)


def test_a_sheet_may_leave_a_whole_column_blank(tmp_path):
    scalars = compute_scalars(tmp_path, sheet_content="id,label,naturalness\nitem-1,,4\nitem-2,,3\n")
    assert np.isnan(scalars["original/accuracy"])
    assert scalars["original/naturalness"] == 4


@pytest.mark.parametrize("ratings", [[[1], [2]], [[3, 3], [3, 3]], [[3, 3], [1, np.nan]], [[np.nan, np.nan]]])
@pytest.mark.parametrize("nominal", [True, False])
def test_alpha_is_nan_where_it_is_undefined(ratings, nominal):
    assert np.isnan(compute_krippendorff_alpha(np.array(ratings, dtype=float), nominal))
