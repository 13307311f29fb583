//! Envelopes, the messages inside them, and the documents and parcels that those name.

use std::fmt::Debug;
use std::io::Cursor;

use serde::Serialize;
use serde::de::DeserializeOwned;
use skerry_protocol::assignment::{Assignment, Data};
use skerry_protocol::enrol::JoinToken;
use skerry_protocol::pod::PodSpec;
use skerry_protocol::site::Site;
use skerry_protocol::{Down, Frame, Up, bundle, decode, encode, lending, parcel, tunnel};

pub(crate) fn check(input: &[u8]) -> bool {
    let readers = [
        survives::<Frame>,
        survives::<Up>,
        survives::<Down>,
        survives::<Assignment>,
        survives::<Site>,
        survives::<PodSpec>,
        survives::<Data>,
        survives::<JoinToken>,
        survives::<tunnel::Dial>,
        survives::<tunnel::Output>,
        survives::<lending::Request>,
        survives::<lending::Reply>,
        survives::<bundle::Homecoming>,
        unpacks,
        reads_a_bundle,
    ];
    readers.map(|read| read(input)).contains(&true)
}

/// What is read is written as bytes that mean the same, and nothing may follow it.
fn survives<T: Serialize + DeserializeOwned + PartialEq + Debug>(input: &[u8]) -> bool {
    let Ok(value) = decode::<T>(input) else { return false };
    let bytes = encode(&value);
    assert!(bytes.len() <= input.len(), "{value:?}");
    assert_eq!(decode::<T>(&bytes).unwrap(), value);
    assert!(decode::<T>(&[input, &[0]].concat()).is_err());
    true
}

fn unpacks(input: &[u8]) -> bool {
    // Any other start only tests zstd's first comparison, at the price of a decoder.
    input.starts_with(&[0x28, 0xb5])
        && parcel::unpack(input, None, &mut Cursor::new([0; 4096])).is_ok()
}

fn reads_a_bundle(input: &[u8]) -> bool {
    let Ok(mut reader) = bundle::Reader::new(input, bundle::Direction::ToDevices) else {
        return false;
    };
    std::iter::from_fn(|| reader.next_part().transpose()).all(|part| part.is_ok())
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let golden = include_str!("../../../protocol/src/golden.txt");
    let bytes = |hex: &str| -> Vec<u8> {
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        (0..hex.len()).step_by(2).map(byte).collect()
    };
    let mut seeds: Vec<_> =
        golden.lines().filter_map(|line| Some(bytes(line.split_once(' ')?.1))).collect();
    // A signed document is a length, and then bytes that are encoded by themselves.
    let signed = seeds.iter().filter_map(|seed| match decode(seed).ok()? {
        Down::Assignment(signed) => Some(encode(&signed)),
        Down::Site(signed) => Some(encode(&signed)),
        _ => None,
    });
    let documents: Vec<_> =
        signed.map(|bytes| decode::<(Vec<u8>, Vec<u8>)>(&bytes).unwrap().0).collect();
    seeds.extend(documents);
    seeds.push(encode(&Frame::Sealed { session: 1, nonce: 2, ciphertext: "sealed".into() }));
    seeds.push(parcel::pack(b"an image, an image", None).unwrap());
    let writer = bundle::Writer::new(Vec::new(), bundle::Direction::ToDevices).unwrap();
    seeds.push(writer.finish().unwrap());
    seeds
}
