import base64
import subprocess
import sys
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from railhook_streams.receiver import Delivery, InvalidRequest, verify
from tests.receiver.signed import SECRET, batch, member, signed

AT = 1702654321
ID = "00000000-0000-4000-8000-000000000001"
BODY = b'{"userId":"123","action":"created"}'
HEX = "fd50e8f5f00f2967ba78e4c0cb30b43fe1404c6bb5122d047994b4b8c16bb219"
B64 = "O8zZLjfOaD42MeXsWVswzz53fQMg5+SCXObFlOS6MFY="
COMMON = {"X-Event-Id": "evt-1", "X-Event-Type": "user.created", "X-Delivery-Id": ID}
LEGACY = COMMON | {"X-Timestamp": f"{AT}000", "X-Signature": f"t={AT}000,v1={HEX}"}
STANDARD = COMMON | {"webhook-id": ID, "webhook-timestamp": str(AT), "webhook-signature": f"v1,{B64}"}
WHSEC = "whsec_" + base64.b64encode(SECRET.encode()).decode()

either_scheme = pytest.mark.parametrize("headers", [LEGACY, STANDARD], ids=["legacy", "standard"])


def check(headers, body=BODY, secrets=SECRET, now=AT):
    return verify(headers, body, secrets, allow_legacy=True, now=now)


@either_scheme
@pytest.mark.parametrize("secrets", [SECRET, WHSEC, ["newer", SECRET], ("whsec_not base64 é", SECRET)])
def test_the_published_vector_verifies_with_any_form_of_its_secret(headers, secrets):
    assert check(headers, secrets=secrets) == [
        Delivery(id=ID, event_id="evt-1", type="user.created", body=BODY)
    ]


@pytest.mark.parametrize(
    "headers",
    [
        LEGACY | {"X-Signature": f"t={AT}000,v1={'0' * 64},v1={HEX}"},
        STANDARD | {"webhook-signature": f"v1,{'A' * 43}= v1,{B64}"},
    ],
)
def test_the_old_secret_works_while_a_rotation_signs_with_both(headers):
    assert check(headers)[0].id == ID


@either_scheme
@pytest.mark.parametrize("change", [{"body": BODY + b"\n"}, {"secrets": "another"}, {"secrets": "whsec_"}])
def test_another_body_or_secret_is_refused(headers, change):
    with pytest.raises(InvalidRequest, match="does not match"):
        check(headers, **change)


@either_scheme
def test_clocks_may_differ_by_the_tolerance_and_no_more(headers):
    assert check(headers, now=AT + 300) == check(headers, now=AT - 300)
    with pytest.raises(InvalidRequest, match="301 s ago"):
        check(headers, now=AT + 301)
    with pytest.raises(InvalidRequest, match="301 s from now"):
        check(headers, now=AT - 301)


def test_the_delivery_id_is_the_one_that_was_signed():
    assert check(LEGACY | STANDARD | {"X-Delivery-Id": "another"})[0].id == ID
    with pytest.raises(InvalidRequest, match="does not match"):
        check(LEGACY | STANDARD | {"webhook-id": "another"})


def test_the_legacy_signature_alone_must_be_asked_for():
    with pytest.raises(InvalidRequest, match="allow_legacy=True"):
        verify(LEGACY, BODY, SECRET, now=AT)


@pytest.mark.parametrize("secrets", ["", [], [SECRET, ""]])
def test_an_empty_secret_is_the_receivers_own_error(secrets):
    with pytest.raises(ValueError, match="missing or empty"):
        check(STANDARD, secrets=secrets)


def test_a_parsed_body_is_refused_with_advice():
    with pytest.raises(TypeError, match="raw bytes"):
        check(STANDARD, body={"userId": "123"})


@either_scheme
@given(data=st.data())
def test_a_broken_header_raises_nothing_but_invalid_request(headers, data):
    name = data.draw(st.sampled_from([*headers, "X-Attempt", "X-Batch-Size", "X-Event-Version"]))
    value = data.draw(st.text(st.characters()) | st.sampled_from(["9" * 5000, "t=²,v1=é", "v1,\udcff"]))
    try:
        assert check(headers | {name: value})[0].body == BODY
    except InvalidRequest as error:
        assert len(str(error)) < 200


def test_every_header_reaches_its_field():
    headers = signed(
        b"<a/>",
        Content_Type="text/xml",
        X_Event_Id="caf%C3%A9%25",
        X_Sequence_Number="7",
        X_Attempt="2",
        Idempotency_Key="k%C3%A9-shop",
        X_Ordering_Key="order%207",
        X_Event_Version="-3",
        X_Producer_Sequence="5",
        X_Sequence_Gap="3-4",
        X_Delivery_Late="true",
    )
    assert verify(headers, b"<a/>", SECRET) == [
        Delivery(
            id="delivery-1",
            event_id="café%",
            type="order.paid",
            body=b"<a/>",
            content_type="text/xml",
            sequence_number=7,
            attempt=2,
            idempotency_key="ké-shop",
            ordering_key="order 7",
            version=-3,
            producer_sequence=5,
            gap="3-4",
            late=True,
        )
    ]


def test_members_of_a_batch_keep_their_bytes_ids_and_marks():
    odd = b' {"b": 1.10,\n "a": [1e400, 123456789012345678901234567890, "\\u00e9"]}\r\n'
    marks = {"gap": "3-4", "late": True, "orderingKey": "100%25", "version": 9, "sequence": 5}
    first, second = verify(*batch(member("a", odd), member("b", b"null", **marks)), SECRET)
    assert (first.id, first.body, first.gap, first.late) == ("a", odd, None, False)
    assert first.json()["b"] == Decimal("1.10")
    assert (second.id, second.event_id, second.body, second.gap, second.late) == (
        "b",
        "evt-b",
        b"null",
        "3-4",
        True,
    )
    assert (second.ordering_key, second.version, second.producer_sequence) == ("100%25", 9, 5)


def test_an_array_is_one_event_unless_the_request_says_it_is_a_batch():
    assert [delivery.body for delivery in verify(signed(b"[1,2]"), b"[1,2]", SECRET)] == [b"[1,2]"]
    with pytest.raises(InvalidRequest, match="not a batch"):
        verify(signed(b"[1,2]", X_Batch_Size="2"), b"[1,2]", SECRET)


@pytest.mark.parametrize("module", ["railhook_streams.receiver", "railhook_streams.outbox"])
def test_importing_the_kit_loads_no_kafka_and_no_database_driver(module):
    program = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert module in loaded
    assert not {"faust", "aiokafka", "confluent_kafka", "psycopg", "sqlalchemy"} & set(loaded)
