import re

import numpy as np

from examples import hourly_deltas


def test_two_deltas_go_in_a_third_is_refused_and_films_are_ranked(client, capsys):
    served = hourly_deltas.main()

    out = capsys.readouterr().out
    versions = re.findall(r"^(\d+h) is version (\d+): (\d+) films in, (\d+) out", out, re.M)
    assert versions == [
        ("09h", "2", "2000", "0"),
        ("10h", "3", "220", "100"),
        ("11h", "4", "220", "100"),
    ]
    assert re.search(r"^13h was refused: .*11h", out, re.M)

    films, viewer = served["films"], served["viewers"][hourly_deltas.VIEWER]
    watched = sorted(films)[:3]
    westerns = [film for film in films if film % 4 == 3 and film not in watched]
    retrieved = sorted(westerns, key=lambda film: -films[film] @ viewer)[:50]
    tonight = np.mean([films[film] for film in watched], axis=0)
    best = sorted(retrieved, key=lambda film: -films[film] @ tonight)[:5]
    printed = np.array(re.findall(r"film (\d+): (\S+)", out), float)
    np.testing.assert_allclose(printed, [(film, films[film] @ tonight) for film in best], atol=1e-3)
    assert not client.list_engines().engines
