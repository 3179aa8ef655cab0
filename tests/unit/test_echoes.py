"""No wake is lost, but those that a run has seen to."""

import pytest

from tiphys.controller.echoes import Echoes, News


@pytest.fixture
def wakes():
    return []


@pytest.fixture
def echoes(wakes):
    return Echoes(lambda: wakes.append(1))


def test_held_wakes_follow_a_run_that_fails(echoes, wakes):
    with pytest.raises(OSError), echoes.held(News.APP, News.OBJECTS):
        echoes.hear(News.APP)
        echoes.hear(News.OBJECTS)
        assert not wakes
        raise OSError
    assert len(wakes) == 1
    echoes.hear(News.APP)
    assert len(wakes) == 2


@pytest.mark.parametrize("edits_after_the_last_look", [0, 1])
def test_only_what_was_held_is_dropped(echoes, wakes, edits_after_the_last_look):
    with echoes.held(News.APP, News.OBJECTS):
        echoes.hear(News.OBJECTS)
        echoes.let_through(News.OBJECTS)
        for _ in range(edits_after_the_last_look):
            echoes.hear(News.OBJECTS)
        echoes.hear(News.APP)
        echoes.drop()
    assert len(wakes) == edits_after_the_last_look
