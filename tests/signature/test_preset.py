from fedmed.strategies.study_file import parse_study


def test_the_paper_preset_turns_off_the_departures_unless_the_study_names_them():
    table = {"name": "study", "methods": ["fedavg"], "preset": "paper"}
    paper, chosen = (
        parse_study(table).signature,
        parse_study(table | {"signature": {"ensemble": 4}}).signature,
    )
    assert (paper.ensemble, paper.roi_size) == (1, False)
    assert (chosen.ensemble, chosen.roi_size) == (4, False)
