import json

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose

import ei_bayes as ei


@pytest.fixture(scope="module")
def training(world, predictors):
    labels = world.voters["group"].where(world.voters.index % 4 == 0)
    return {"bso": predictors["bso"], "image": world.images}, labels


@pytest.mark.parametrize("features", ["log", "probability"])
def test_it_beats_both_inputs_on_unlabelled_people(world, training, features):
    inputs, labels = training
    hybrid = ei.names.hybrid(inputs, labels, features=features)
    unseen = world.voters["group"].where(labels.isna())
    for scores in (hybrid.scores, ei.names.evaluate({"hybrid": hybrid.probabilities} | inputs, unseen)):
        table = scores.overall[["error", "log_loss"]]
        assert (table.loc["hybrid"] < table.drop("hybrid").min()).all()
    assert_allclose(hybrid.probabilities.sum(axis=1), 1)
    reordered = {"image": world.images.iloc[:5, ::-1], "bso": inputs["bso"][:5]}
    assert_allclose(hybrid.predict(reordered), hybrid.probabilities[:5])
    with pytest.raises(ei.InputError, match="needs a predictor 'image'"):
        hybrid.predict({"bso": inputs["bso"]})


def test_scores_are_out_of_sample():
    rng = np.random.default_rng(0)
    noise = pd.DataFrame(rng.dirichlet(np.ones(60), 100))
    labels = rng.choice(["a", "b"], 100)
    hybrid = ei.names.hybrid({"noise": noise}, labels)
    assert ei.names.evaluate(hybrid.probabilities, labels).overall["error"].item() < 0.2
    assert hybrid.scores.overall["error"].item() > 0.35


def test_the_point_fit_is_the_mode_of_the_pymc_model(training):
    inputs, labels = training
    mode = ei.names.hybrid(inputs, labels).coefficients.to_numpy()
    model = ei.names.hybrid_model(inputs, labels)
    point = {}
    for variable, value in zip(model.free_RVs, (mode[0], mode[1:]), strict=True):
        transformed = model.rvs_to_transforms[variable].forward(pt.as_tensor(value)).eval(mode="FAST_COMPILE")
        point[model.rvs_to_values[variable].name] = transformed
    assert np.abs(model.compile_dlogp(mode="FAST_COMPILE")(point)).max() < 1e-3


@pytest.mark.slow
def test_the_posterior_is_near_the_mode_and_can_be_saved(world, training, tmp_path):
    inputs, _ = training
    labels = world.voters["group"].where(world.voters.index % 10 == 0)
    sampled = ei.names.hybrid(inputs, labels, method="nuts", progressbar=False)
    assert (sampled.probabilities - ei.names.hybrid(inputs, labels).probabilities).abs().mean(
        axis=None
    ) < 0.01
    ei.save(sampled.idata, tmp_path / "fit.nc")
    assert ei.load(tmp_path / "fit.nc")["posterior"]["coefficient"].dims == ("chain", "draw", "term", "group")


def test_rows_in_another_order_are_refused(training):
    inputs, labels = training
    with pytest.raises(ei.InputError, match="index of labels differs"):
        ei.names.hybrid(inputs, labels[::-1])


def test_unknown_labels_written_as_na_do_not_become_a_group(training):
    inputs, labels = training
    with pytest.raises(ei.InputError, match="'NA' could be a group or mean unknown"):
        ei.names.hybrid(inputs, labels.fillna("NA"))


PEOPLE = pd.DataFrame({"first": ["Ána", "Bo", "Cy"], "last": ["de Sol", "Ki", "Zu"]})


def test_fairface_output(tmp_path):
    scores = np.random.default_rng(0).dirichlet(np.full(7, 0.3), 9).astype(np.float32)
    files = [f"ana_de_sol_{rank}_face0" for rank in (10, 0, 1, 2, 3, 4)]
    files += ["bo_ki_0_face0", "bo_ki_0_face1", "bo_ki_1_face0"]
    output = {"face_name_align": [f"detected_faces/{file}.jpg" for file in files], "race": "White"}
    pd.DataFrame(output | {"race_scores_fair": list(scores)}).to_csv(tmp_path / "out.csv", index=False)
    fine = ei.names.images(PEOPLE, ["first", "last"], tmp_path / "out.csv", categories="fine")
    ana = np.average(scores[1:6], axis=0, weights=1 / np.arange(1, 6))
    expected = np.array([ana, scores[8], (ana + scores[8]) / 2])
    assert_allclose(fine.iloc[:, :7], expected, atol=1e-6)
    assert fine["image_match"].tolist() == ["listed", "listed", "unlisted"]
    merged = ei.names.images(PEOPLE, ["first", "last"], tmp_path / "out.csv")
    assert_allclose(merged["white"], expected[:, [0, 6]].sum(axis=1), atol=1e-6)
    assert_allclose(merged[["black", "hispanic"]], expected[:, 1:3], atol=1e-6)
    assert_allclose(merged["asian"], expected[:, 3:6].sum(axis=1), atol=1e-6)


def test_deepface_output(tmp_path):
    race = {"asian": 10, "indian": 20, "black": 5, "white": 15, "middle eastern": 10, "latino hispanic": 40}
    results = {"C:\\faces\\bo_ki_1.jpg": [{"race": race, "dominant_race": "latino hispanic"}]}
    (tmp_path / "OUT.JSON").write_text(json.dumps(results))
    (tmp_path / "cut.json").write_text(json.dumps(results)[:-1])
    flat = pd.DataFrame([race | {"fn": "faces/bo_ki/bo_ki_0.jpg"}])
    nested = pd.json_normalize({"race": race, "img_path": "Bo Ki 1.png"})
    for outputs in (results, tmp_path / "OUT.JSON", flat, nested):
        result = ei.names.images(PEOPLE, ["first", "last"], outputs)
        assert_allclose(
            result.loc[1, ["white", "black", "hispanic", "asian"]].tolist(), [0.25, 0.05, 0.4, 0.3]
        )
        assert result["image_match"][1] == "listed"
    for faulty, message in (
        (flat.assign(fn="bo_ki.jpg"), "NAME_RANK"),
        (flat.assign(black=50), "do not sum"),
        (flat.drop(columns="black"), "DeepFace's columns"),
        ({"bo_ki_1.jpg": [{"age": 3}]}, "must map"),
        (tmp_path / "cut.json", "as JSON: .* line 1"),
    ):
        with pytest.raises(ei.InputError, match=message):
            ei.names.images(PEOPLE, "last", faulty)
