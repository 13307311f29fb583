//! Protobuf's wire format, as far as it can be read without a schema.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Raw<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Error {
    #[error("it is cut short or damaged")]
    Damaged,
    #[error("a field is not of its type")]
    Mistyped,
    #[error("it holds more than {0} values")]
    TooMany(usize),
}

impl<'a> Raw<'a> {
    pub(super) fn is_zero(self) -> bool {
        matches!(self, Self::Number(0) | Self::Bytes([]))
    }

    pub(super) fn number(self) -> Result<i64, Error> {
        if let Self::Number(number) = self {
            Ok(number.cast_signed())
        } else {
            Err(Error::Mistyped)
        }
    }

    pub(super) fn bytes(self) -> Result<&'a [u8], Error> {
        if let Self::Bytes(bytes) = self { Ok(bytes) } else { Err(Error::Mistyped) }
    }

    pub(super) fn text(self) -> Result<&'a str, Error> {
        str::from_utf8(self.bytes()?).map_err(|_| Error::Mistyped)
    }

    /// Of a message: each field's number and value, up to the first error.
    pub(super) fn fields(self) -> Result<impl Iterator<Item = Result<(u64, Self), Error>>, Error> {
        let mut rest = self.bytes()?;
        Ok(std::iter::from_fn(move || {
            (!rest.is_empty())
                .then(|| field(&mut rest).ok_or(Error::Damaged).inspect_err(|_| rest = &[]))
        }))
    }

    /// The last value of one field of a message.
    pub(super) fn get(self, wanted: u64) -> Result<Option<Self>, Error> {
        self.fields()?.try_fold(None, |found, field| {
            field.map(|(number, value)| if number == wanted { Some(value) } else { found })
        })
    }

    pub(super) fn text_at(self, number: u64) -> Result<&'a str, Error> {
        self.get(number)?.map_or(Ok(""), Self::text)
    }

    pub(super) fn number_at(self, number: u64) -> Result<i64, Error> {
        self.get(number)?.map_or(Ok(0), Self::number)
    }
}

fn field<'a>(rest: &mut &'a [u8]) -> Option<(u64, Raw<'a>)> {
    let tag = varint(rest)?;
    let length = match tag & 7 {
        0 => return Some((tag >> 3, Raw::Number(varint(rest)?))),
        1 => 8,
        2 => varint(rest)?.try_into().ok()?,
        5 => 4,
        _ => return None,
    };
    Some((tag >> 3, Raw::Bytes(rest.split_off(..length)?)))
}

fn varint(rest: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = *rest.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}
