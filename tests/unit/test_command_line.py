import shlex

from hypothesis import given
from hypothesis import strategies as st

from moorage.domain.command_line import words_of


@given(st.lists(st.text(alphabet="a'\"\\ \n\u00a0$-", max_size=8), max_size=4))
def test_the_words_of_a_joined_command_come_back(words):
    assert words_of(shlex.join(words)) == words
