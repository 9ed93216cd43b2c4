use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::CString;
use std::net::Ipv4Addr;

use serde::ser::SerializeSeq;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Error, MAX_PAYLOAD, decode, encode};

#[track_caller]
fn refusal<T: Serialize + ?Sized>(payload: &T) -> String {
    match encode(payload) {
        Err(Error::Invalid { what: "payload", reason }) => reason,
        other => panic!("it was not refused as invalid: {other:?}"),
    }
}

#[derive(Serialize)]
struct Newtype<T>(T);

#[derive(Serialize)]
struct Pair<T>(u8, T);

#[derive(Serialize)]
struct Named<T> {
    value: T,
}

struct Key<T>(T);

impl<T: Serialize> Serialize for Key<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map([(&self.0, 1)])
    }
}

#[derive(Serialize)]
#[serde(tag = "type")]
enum Tagged<T> {
    Only(Named<T>),
}

#[derive(Serialize)]
enum Place<T> {
    Newtype(T),
    Tuple(u8, T),
    Struct {
        value: T,
    },
    Optional(Option<T>),
    List(Vec<T>),
    InTuple((u8, T)),
    InNewtype(Newtype<T>),
    InPair(Pair<T>),
    InStruct(Named<T>),
    MapKey(Key<T>),
    MapValue(BTreeMap<u8, T>),
    Tagged(Tagged<T>),
    Flattened {
        #[serde(flatten)]
        inner: Named<T>,
    },
    #[serde(untagged)]
    Bare(T),
}

fn in_every_place<T: Copy>(value: T) -> Vec<Place<T>> {
    vec![
        Place::Newtype(value),
        Place::Tuple(1, value),
        Place::Struct { value },
        Place::Optional(Some(value)),
        Place::List(vec![value]),
        Place::InTuple((1, value)),
        Place::InNewtype(Newtype(value)),
        Place::InPair(Pair(1, value)),
        Place::InStruct(Named { value }),
        Place::MapKey(Key(value)),
        Place::MapValue(BTreeMap::from([(1, value)])),
        Place::Tagged(Tagged::Only(Named { value })),
        Place::Flattened { inner: Named { value } },
        Place::Bare(value),
    ]
}

#[test]
fn a_sound_payload_is_written_as_serde_json_writes_it() {
    #[derive(Serialize)]
    struct Unit;
    let payload = (
        (i8::MIN, i16::MIN, i32::MIN, i64::MIN, i128::MIN),
        (u8::MAX, u16::MAX, u32::MAX, u64::MAX, u128::MAX),
        (true, 'é', "null [{\"\0\n😀", (), Unit, None::<f64>, std::ops::Bound::<u8>::Unbounded),
        (CString::new("bytes").unwrap(), Ipv4Addr::LOCALHOST, format_args!("{}", f64::NAN)),
        (in_every_place(0.1_f32), in_every_place(f64::MAX), in_every_place(-0.0)),
        (json!({"a": [], "b": {}}), RawValue::from_string("[1, {}]".into()).unwrap()),
    );
    assert_eq!(encode(&payload).unwrap(), serde_json::to_string(&payload).unwrap());
}

#[test]
fn a_float_that_is_not_finite_is_refused_wherever_it_is() {
    for float in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY] {
        for payload in in_every_place(float) {
            assert!(refusal(&payload).contains("NaN or infinite"));
        }
        for payload in in_every_place(float as f32) {
            assert!(refusal(&payload).contains("NaN or infinite"));
        }
    }
}

#[test]
fn the_extreme_finite_floats_come_back_unchanged() {
    let floats = ([f64::MAX, f64::MIN, f64::from_bits(1)], [f32::MAX, f32::MIN, f32::from_bits(1)]);
    assert_eq!(
        decode::<([f64; 3], [f32; 3])>(encode(&floats).unwrap().as_bytes()).unwrap(),
        floats
    );
}

#[test]
fn nesting_is_refused_exactly_where_the_parser_gives_up() {
    let wrappers: [fn(Value) -> Value; 2] = [|it| json!([it]), |it| json!({"a": it})];
    for wrap in wrappers {
        let deepest = (0..127).fold(json!(1), |inner, _| wrap(inner));
        assert_eq!(decode::<Value>(encode(&deepest).unwrap().as_bytes()).unwrap(), deepest);

        let too_deep = wrap(deepest);
        assert!(decode::<Value>(too_deep.to_string().as_bytes()).is_err());
        assert_eq!(refusal(&too_deep), "it is nested more than 127 deep");
    }
}

#[test]
fn brackets_in_text_and_side_by_side_are_not_nesting() {
    assert!(encode("[{".repeat(500).as_str()).is_ok());
    assert!(encode(&vec![json!([{}, [], {"a": 1}]); 500]).is_ok());
}

#[test]
fn a_payload_that_contains_itself_is_refused_before_the_stack_overflows() {
    struct Circle;
    impl Serialize for Circle {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            [Circle].serialize(serializer)
        }
    }
    assert!(refusal(&Circle).contains("nested"));
}

#[test]
fn raw_json_that_the_parser_would_reject_is_refused() {
    let raw = |json: &str| RawValue::from_string(json.to_owned()).unwrap();
    let deepest = raw(&("[".repeat(127) + &"]".repeat(127)));
    assert!(encode(&deepest).is_ok());
    assert!(refusal(&[deepest]).contains("recursion limit"));
    assert!(refusal(&raw("1e999")).contains("out of range"));
    assert!(refusal(&raw(r#""\ud800""#)).contains("escape"));
}

#[test]
fn a_collection_that_wrongly_claims_to_be_empty_is_refused() {
    struct Miscounted;
    impl Serialize for Miscounted {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            let mut list = serializer.serialize_seq(Some(0))?;
            list.serialize_element(&1)?;
            list.end()
        }
    }
    assert!(refusal(&Miscounted).contains("length of 0"));
    assert!(refusal(&Named { value: [Miscounted] }).contains("length of 0"));
}

#[test]
fn what_serde_json_cannot_write_is_refused_with_its_reason() {
    assert_eq!(refusal(&Key((1, 2))), "key must be a string");
}

#[test]
fn a_payload_is_serialized_only_once() {
    struct Counted(Cell<u32>);
    impl Serialize for Counted {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            self.0.set(self.0.get() + 1);
            serializer.serialize_none()
        }
    }
    let payload = Counted(Cell::new(0));
    assert_eq!(encode(&payload).unwrap(), "null");
    assert_eq!(payload.0.get(), 1);
}

#[test]
fn a_payload_past_the_limit_is_refused_with_its_true_length() {
    let with_quotes = |bytes: usize| encode(&"x".repeat(bytes - 2));
    assert_eq!(with_quotes(MAX_PAYLOAD).unwrap().len(), MAX_PAYLOAD);
    for bytes in [MAX_PAYLOAD + 1, 3 * MAX_PAYLOAD] {
        assert_eq!(with_quotes(bytes), Err(Error::TooLarge { bytes }));
    }
}

#[test]
fn only_the_detail_of_a_decoding_error_quotes_the_payload() {
    let error = decode::<Vec<u8>>(b"[1,\n\"secret\"]").unwrap_err();
    assert_eq!(error.summary, "the payload does not fit the handler's type, at line 2 column 8");
    assert_eq!(error.detail, "invalid type: string \"secret\", expected u8 at line 2 column 8");

    let summary = |bytes| decode::<String>(bytes).unwrap_err().summary;
    assert_eq!(summary(b"\"secret"), "the payload ends too soon, at line 1 column 7");
    assert_eq!(summary(b"secret"), "the payload is not valid JSON, at line 1 column 1");
    assert!(summary(b"\"secret\xff\"").starts_with("the payload is not valid JSON"));
}

#[test]
fn a_decoding_error_without_a_place_names_none() {
    #[derive(Debug, Deserialize)]
    #[serde(untagged)]
    enum Untagged {
        Nothing,
    }
    let error = decode::<Untagged>(b"1").unwrap_err();
    assert_eq!(error.summary, "the payload does not fit the handler's type");
}
