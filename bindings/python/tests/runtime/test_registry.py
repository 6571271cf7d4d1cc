"""The function registry, and the conversion of values across the C ABI."""

import graphfeed as gf
import numpy as np
import pytest

ECHO = gf.get_function("registry._CAPI_Echo")


def test_describe_functions_returns_signatures():
    assert gf.list_functions() == sorted(gf.list_functions())
    scatter = gf.describe_functions()["rows._CAPI_Scatter"]["signature"]
    assert (
        scatter == "(table: tensor | FeatureTable | QuantizedTable, index: tensor, rows: tensor, "
        "options?: {add: bool}) -> none"
    )


def test_echo_round_trips_every_value_type():
    value = [None, True, -(2**63), 0.5, "naïve", {"key": [[], {}]}]
    assert ECHO(value) == value
    assert ECHO((np.int8(1), np.bool_(True), np.float32(2), np.str_("a"))) == [1, True, 2.0, "a"]
    array = np.arange(6).reshape(2, 3).T
    assert np.shares_memory(ECHO(array), array)
    np.testing.assert_array_equal(ECHO(array), array)
    assert ECHO(lambda a, b: a + b)(1, 2) == 3
    assert ECHO(ECHO)(4) == 4


@pytest.mark.parametrize(
    ("value", "error_type"),
    [(object(), TypeError), (2**63, ValueError), ("a\0", ValueError), ({1: 2}, TypeError)],
)
def test_echo_rejects_unrepresentable_values(value, error_type):
    with pytest.raises(error_type) as exception_info:
        ECHO(value)
    assert isinstance(exception_info.value, gf.Error)


def test_call_errors_name_the_expected_function_or_type():
    with pytest.raises(gf.BadValueError, match=r"rows\._CAPI_Gather"):
        gf.get_function("rows._CAPI_Gahter")
    with pytest.raises(gf.BadTypeError, match="index: expected tensor, got int 0"):
        gf.get_function("rows._CAPI_Gather")(np.zeros(1), 0)
    recursive_list = []
    recursive_list.append(recursive_list)
    with pytest.raises(gf.BadValueError, match="nests"):
        ECHO(recursive_list)


def test_register_function_adds_a_callable_once():
    gf.register_function("tests.Doubled", lambda array: array * 2, summary="Twice the array.")
    assert gf.get_function("tests.Doubled")(np.arange(3)).tolist() == [0, 2, 4]
    assert gf.describe_functions()["tests.Doubled"]["summary"] == "Twice the array."
    with pytest.raises(ValueError, match="already"):
        gf.register_function("tests.Doubled", print)
    with pytest.raises(TypeError, match="expected function"):
        gf.register_function("tests.Number", 3)


def test_callback_exception_becomes_the_cause_of_the_error():
    with pytest.raises(gf.OutOfRangeError, match="list index") as exception_info:
        ECHO(lambda: [][0])()
    assert type(exception_info.value.__cause__) is IndexError

    def raise_interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ECHO(raise_interrupt)()
