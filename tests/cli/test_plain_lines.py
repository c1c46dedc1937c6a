from hypothesis import given
from hypothesis import strategies as st

from stockade.cli import main, plain_lines, running

FLAGS = [flag for option in running.OF_RUN for flag in option.flags]
WORDS = st.sampled_from(["a", "A=b", "", "a b", "-1", "--", "-h", "--rm=1", "run"])
PIECES = st.tuples(st.sampled_from([*FLAGS, "--rm", "-e", "-w"]), st.just("a") | WORDS) | st.tuples(
    st.just("--rm") | WORDS
)


def as_argparse_reads(words):
    return {name: value for name, value in vars(main._parse(words)).items() if name not in ("parser", "version")}


def test_the_usual_lines_are_plain():
    for line in ("run --rm --allow a --allow b -- ls -- -l", "run -- true", "exec -e A=b -w /tmp box -- ls -l"):
        assert vars(plain_lines.parse(line.split())) == as_argparse_reads(line.split())


@given(st.sampled_from(["run", "exec"]), st.lists(PIECES, max_size=3), st.lists(WORDS, max_size=2))
def test_a_plain_line_means_what_argparse_makes_of_it(first, pieces, command):
    words = [first, *(word for each in pieces for word in each), *["box"] * (first == "exec"), "--", *command]
    if (plain := plain_lines.parse(words)) is not None:
        assert vars(plain) == as_argparse_reads(words)
