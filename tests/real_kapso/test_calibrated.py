from kapso_campaign import evolve


def test_a_calibrated_estimator_learns_from_the_kapso_campaign_that_calls_it(tmp_path, monkeypatch):
    (tmp_path / "learning.py").write_text(
        "from kapso_cost import isolated\n"
        "from kapso_cost.campaign import calibrated\n"
        "from kapso_estimators import too_low\n"
        "estimate = isolated(calibrated(too_low, history='campaign'))\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    first, second = (n["estimated_cost"] for n in evolve(tmp_path, "learning.estimate", 2))
    assert (first["amount"], first["metadata"]["calibration"]["runs"]) == (0.5, 0)
    calibration = {"raw": 1.5, "factor": 3, "runs": 1, "quantile": 0.9}  # 1.5 was measured for 0.5
    assert (second["amount"], second["metadata"]["calibration"]) == (4.5, calibration)
