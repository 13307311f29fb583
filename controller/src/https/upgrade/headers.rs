//! The headers of SPDY streams. Each direction of a connection compresses all of them as one zlib stream.

use std::collections::BTreeMap;

use flate2::{Decompress, FlushDecompress};

/// A client sends three short ones.
const MAX_BYTES: usize = 16 << 10;

/// SPDY 3 presets zlib's dictionary to these words, each behind its length, and then the tail.
const WORDS: &str = "\
    options,head,post,put,delete,trace,accept,accept-charset,accept-encoding,accept-language,\
    accept-ranges,age,allow,authorization,cache-control,connection,content-base,\
    content-encoding,content-language,content-length,content-location,content-md5,\
    content-range,content-type,date,etag,expect,expires,from,host,if-match,if-modified-since,\
    if-none-match,if-range,if-unmodified-since,last-modified,location,max-forwards,pragma,\
    proxy-authenticate,proxy-authorization,range,referer,retry-after,server,te,trailer,\
    transfer-encoding,upgrade,user-agent,vary,via,warning,www-authenticate,method,get,status,\
    200 OK,version,HTTP/1.1,url,public,set-cookie,keep-alive,origin";
const TAIL: &str = "\
    1001012012022052063003023033043053063074024054064074084094104114124134144154164175025045\
    05203 Non-Authoritative Information204 No Content301 Moved Permanently400 Bad Request401 \
    Unauthorized403 Forbidden404 Not Found500 Internal Server Error501 Not Implemented503 Se\
    rvice UnavailableJan Feb Mar Apr May Jun Jul Aug Sept Oct Nov Dec 00:00:00 Mon, Tue, Wed\
    , Thu, Fri, Sat, Sun, GMTchunked,text/html,image/png,image/jpg,image/gif,application/xml\
    ,application/xhtml+xml,text/plain,text/javascript,publicprivatemax-age=gzip,deflate,sdch\
    charset=utf-8charset=iso-8859-1,utf-,*,enq=0.";

const ZLIB_START: [u8; 2] = [0x78, 0x01];
/// A count of zero in a stored block, and an empty block that makes the reader hand it over.
const NO_HEADERS: [u8; 14] = [0, 4, 0, 0xfb, 0xff, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff];

pub(super) type Headers = BTreeMap<String, String>;

pub(super) struct Codec {
    inflater: Decompress,
    has_replied: bool,
}

impl Codec {
    pub(super) fn new() -> Self {
        Self { inflater: Decompress::new(true), has_replied: false }
    }

    /// Names are in lower case. After `None`, no later block can be read.
    pub(super) fn read(&mut self, block: &[u8]) -> Option<Headers> {
        let (mut plain, before) = (Vec::with_capacity(MAX_BYTES), self.inflater.total_in());
        if let Err(error) = self.inflater.decompress_vec(block, &mut plain, FlushDecompress::Sync) {
            error.needs_dictionary()?;
            self.inflater.set_dictionary(&dictionary()).ok()?;
            let rest = block.get(usize::try_from(self.inflater.total_in() - before).ok()?..)?;
            self.inflater.decompress_vec(rest, &mut plain, FlushDecompress::Sync).ok()?;
        }
        let mut rest = Some(&plain[..]).filter(|plain| plain.len() < MAX_BYTES)?;
        let pairs = 0..length(&mut rest)?;
        pairs
            .map(|_| Some((text(&mut rest)?.to_lowercase(), text(&mut rest)?.to_owned())))
            .collect()
    }

    /// The block of a reply, which never has any.
    pub(super) fn reply(&mut self) -> Vec<u8> {
        let start =
            if std::mem::replace(&mut self.has_replied, true) { &[][..] } else { &ZLIB_START };
        [start, &NO_HEADERS].concat()
    }
}

fn length(rest: &mut &[u8]) -> Option<usize> {
    u32::from_be_bytes(rest.split_off(..4)?.try_into().ok()?).try_into().ok()
}

fn text<'a>(rest: &mut &'a [u8]) -> Option<&'a str> {
    let length = length(rest)?;
    str::from_utf8(rest.split_off(..length)?).ok()
}

fn dictionary() -> Vec<u8> {
    let words = WORDS
        .split(',')
        .flat_map(|word| (word.len() as u32).to_be_bytes().into_iter().chain(word.bytes()));
    words.chain(TAIL.bytes()).collect()
}

#[cfg(test)]
mod tests {
    use flate2::{Compress, Compression, FlushCompress};

    use super::*;

    #[test]
    fn reads_blocks_in_turn_and_refuses_one_that_swells() {
        let mut deflater = Compress::new(Compression::best(), true);
        assert_eq!(deflater.set_dictionary(&dictionary()).unwrap(), 0xe3c6_a7c2, "SPDY's checksum");
        let mut block = |value: &str| {
            let length = u32::try_from(value.len()).unwrap().to_be_bytes();
            let plain = [&b"\0\0\0\x01\0\0\0\x04Port"[..], &length, value.as_bytes()].concat();
            let mut packed = Vec::with_capacity(1024);
            deflater.compress_vec(&plain, &mut packed, FlushCompress::Sync).unwrap();
            packed
        };
        let mut codec = Codec::new();
        assert_eq!(codec.read(&block("80")).unwrap()["port"], "80");
        assert_eq!(codec.read(&block("81")).unwrap()["port"], "81");
        assert_eq!(codec.read(&block(&"9".repeat(MAX_BYTES))), None);
    }
}
