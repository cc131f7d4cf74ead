"""Models as skl2onnx and onnxmltools export them, beside ONNX Runtime."""

import numpy as np
import pytest
from onnx_graphs import BACKENDS, assert_same, floats, peer, refused, run

skl2onnx = pytest.importorskip("skl2onnx")
onnxmltools = pytest.importorskip("onnxmltools")
lightgbm = pytest.importorskip("lightgbm")
xgboost = pytest.importorskip("xgboost")
compose, ensemble, impute, linear_model, neighbors, pipeline, preprocessing, svm = (
    pytest.importorskip(f"sklearn.{name}")
    for name in "compose ensemble impute linear_model neighbors pipeline preprocessing svm".split()
)

pytestmark = pytest.mark.filterwarnings("ignore")


def table(rows, has_gaps=False):
    """The last column is a category."""
    x = floats(rows, 5)
    x[:, 4] = np.floor(abs(x[:, 4]) * 3) % 5
    if has_gaps:
        x[::5, 1] = np.nan
    return x


def targets(classes):
    x = table(200)
    y = x[:, 0] - x[:, 1] + x[:, 4] % 2 + floats(200) / 2
    return np.digitize(y, np.arange(classes - 1)) if classes else y


def check(proto, has_gaps=False):
    feed = {"X": table(60, has_gaps)}
    expected = [
        np.float32([list(row.values()) for row in y]) if isinstance(y, list) else y
        for y in peer(proto).run(None, feed)
    ]
    for backend in BACKENDS:
        assert_same(run(proto, feed, backend), expected)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "estimator",
    [
        ensemble.GradientBoostingClassifier(n_estimators=10),
        ensemble.HistGradientBoostingClassifier(max_iter=10),
        ensemble.RandomForestClassifier(20, random_state=0),
        linear_model.LogisticRegression(),
        svm.LinearSVC(),
        svm.SVC(kernel="poly"),
        svm.SVC(probability=True, random_state=0),
    ],
    ids=repr,
)
def test_classifiers(estimator, classes):
    check(skl2onnx.to_onnx(estimator.fit(table(200), targets(classes) * 3 + 1), table(1)))


@pytest.mark.parametrize(
    "estimator",
    [
        ensemble.ExtraTreesRegressor(10, random_state=0),
        ensemble.IsolationForest(n_estimators=5, random_state=0),
        linear_model.Ridge(),
        svm.OneClassSVM(),
        svm.SVR(),
    ],
    ids=repr,
)
def test_regressors_and_outlier_detectors(estimator):
    fitted = estimator.fit(table(200), targets(0))
    check(skl2onnx.to_onnx(fitted, table(1), target_opset={"": 18, "ai.onnx.ml": 3}))


def test_a_pipeline():
    numeric = pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    columns = compose.make_column_transformer(
        (numeric, [0, 1]),
        (preprocessing.Binarizer(), [2]),
        (preprocessing.KBinsDiscretizer(3, encode="onehot-dense"), [3]),
        (preprocessing.OrdinalEncoder(), [4]),
    )
    steps = columns, preprocessing.Normalizer(), neighbors.KNeighborsClassifier()
    fitted = pipeline.make_pipeline(*steps).fit(table(200, True), targets(3))
    check(skl2onnx.to_onnx(fitted, table(1), options={id(steps[2]): {"optim": "cdist"}}), True)


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_xgboost_and_lightgbm(classes):
    x, y = table(200, True), targets(classes)
    types = [("X", onnxmltools.convert.common.data_types.FloatTensorType([None, 5]))]
    options = {"n_estimators": 10, "n_jobs": 1}
    fitted = (xgboost.XGBClassifier if classes else xgboost.XGBRegressor)(**options).fit(x, y)
    check(onnxmltools.convert_xgboost(fitted, initial_types=types), True)
    kind = lightgbm.LGBMClassifier if classes else lightgbm.LGBMRegressor
    fitted = kind(**options, min_data_per_group=5, verbose=-1).fit(x, y, categorical_feature=[4])
    check(onnxmltools.convert_lightgbm(fitted, initial_types=types), True)


def test_string_labels_are_refused():
    fitted = linear_model.LogisticRegression().fit(table(200), np.array(["no", "yes"])[targets(2)])
    refused(skl2onnx.to_onnx(fitted, table(1)), "class labels are strings")
