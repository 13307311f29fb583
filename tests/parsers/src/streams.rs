//! What keeps state from one frame to the next: streams and sealed sessions. The input is a script
//! for the network between two ends, in steps of two bytes.

use std::collections::BTreeSet;

use skerry_protocol::Frame;
use skerry_protocol::keys::SecretKey;
use skerry_protocol::session::{Handshake, PART_BYTES, Session, accept};
use skerry_protocol::stream::{Reader, StreamFrame, WINDOW_BYTES, Writer};

/// A step can move a window of data, so a longer script is only slower.
const MAX_STEPS: usize = 64;

type Steps<'a> = &'a [[u8; 2]];

pub(crate) fn check(input: &[u8]) -> bool {
    let Some((kind, script)) = input.split_first() else { return false };
    let (steps, _) = script.as_chunks();
    let steps = &steps[..steps.len().min(MAX_STEPS)];
    match kind {
        0 => unreliable_link(steps),
        1 => forged_frames(steps),
        2 => meddled_session(steps),
        _ => return false,
    }
    true
}

fn pick<T: Clone>(sent: &[T], choice: u8) -> Option<T> {
    sent.get(usize::from(choice).checked_rem(sent.len())?).cloned()
}

/// Whatever is lost, repeated or reordered, the reader ends up with exactly what was written.
fn unreliable_link(steps: Steps) {
    let (mut writer, mut reader) = (Writer::default(), Reader::default());
    let (mut written, mut read) = (Vec::new(), Vec::new());
    let (mut down, mut up) = (Vec::new(), Vec::new());
    for (index, &[step, number]) in steps.iter().enumerate() {
        match step % 6 {
            0 if writer.wants_more() => {
                let piece = vec![index as u8; usize::from(number).pow(2)];
                writer.write(&piece);
                written.extend_from_slice(&piece);
            }
            1 => down.extend(writer.next_frame()),
            2 => up.extend(pick(&down, number).and_then(|frame| reader.receive(frame))),
            3 => pick(&up, number).iter().for_each(|frame| writer.receive(frame)),
            4 => {
                let (bytes, ack) = reader.take();
                read.extend_from_slice(&bytes);
                up.extend(ack);
            }
            _ => up.extend(reader.nudge()),
        }
    }
    writer.finish(None);
    // Once the link works, each round moves a window.
    for _ in 0..written.len() / WINDOW_BYTES + 2 {
        read.extend_from_slice(&reader.take().0);
        reader.nudge().iter().for_each(|frame| writer.receive(frame));
        while let Some(frame) = writer.next_frame() {
            reader.receive(frame);
        }
    }
    read.extend_from_slice(&reader.take().0);
    assert!(read == written, "{} bytes were read of {}", read.len(), written.len());
    assert_eq!(reader.end(), Some(&None));
}

/// A peer that lies about offsets can make neither end hold or send more than a window.
fn forged_frames(steps: Steps) {
    let (mut writer, mut reader) = (Writer::default(), Reader::default());
    writer.write(&vec![0; 2 * WINDOW_BYTES]);
    for &[step, number] in steps {
        let offset = match step / 8 % 3 {
            0 => u64::from(number) << 10,
            1 => number.into(),
            _ => u64::MAX - u64::from(number),
        };
        let frame = match step % 8 {
            0 => StreamFrame::Ack { offset },
            1 => StreamFrame::Rewind { offset },
            2 => StreamFrame::End { offset, error: None },
            _ => StreamFrame::Data { offset, bytes: vec![0; usize::from(step) << 8].into() },
        };
        writer.receive(&frame);
        reader.receive(frame);
        let length = |frame| match frame {
            StreamFrame::Data { bytes, .. } => bytes.len(),
            _ => 0,
        };
        assert!(
            std::iter::from_fn(|| writer.next_frame()).map(length).sum::<usize>() <= WINDOW_BYTES
        );
    }
    assert!(reader.take().0.len() <= WINDOW_BYTES);
}

fn sessions() -> (Session, Session) {
    let (device, controller) = (SecretKey([1; 32]), SecretKey([2; 32]));
    let started = Handshake::start(1, "up", &device, &controller.public().unwrap()).unwrap();
    let (handshake, Frame::Initiate { noise, .. }) = started else { panic!("no Initiate") };
    let accepted = accept(1, "up", &controller, &noise).unwrap();
    let Frame::Accept { noise, .. } = accepted.answer else { panic!("no Accept") };
    (handshake.finish(&noise).unwrap(), accepted.session)
}

/// Only whole messages that were sent come out, each at most once, and no altered frame opens.
fn meddled_session(steps: Steps) {
    let (mut sender, mut receiver) = sessions();
    let (mut frames, mut sent) = (Vec::new(), BTreeSet::new());
    for (index, &[step, number]) in steps.iter().enumerate() {
        if step % 4 == 0 {
            let filler = if number > 250 { usize::from(number - 250) * PART_BYTES / 2 } else { 1 };
            let message = (index, index.to_string().repeat(filler));
            frames.extend(sender.seal(&message).unwrap());
            sent.insert(message);
        } else if let Some(Frame::Sealed { nonce, ciphertext, .. }) = pick(&frames, number) {
            let (mut nonce, mut bytes) = (nonce, ciphertext.to_vec());
            match step % 8 {
                1 => nonce ^= 1 << (step / 4),
                2 => bytes[usize::from(step) % ciphertext.len()] ^= 1,
                3 => bytes.truncate(usize::from(step) % ciphertext.len()),
                _ => {
                    if let Ok(Some(message)) = receiver.open::<(usize, String)>(nonce, &bytes) {
                        assert!(sent.remove(&message), "message {} is a forgery", message.0);
                    }
                    continue;
                }
            }
            assert!(receiver.open::<(usize, String)>(nonce, &bytes).is_err());
        }
    }
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    vec![
        vec![0, 0, 200, 1, 0, 1, 0, 2, 1, 2, 0, 3, 0, 4, 0, 0, 255, 5, 0, 3, 1, 1, 0, 2, 2],
        vec![1, 4, 0, 0, 1, 252, 1, 1, 0, 18, 0, 0, 64, 255, 64, 9, 3],
        vec![2, 0, 1, 0, 253, 5, 0, 5, 0, 5, 1, 1, 2, 2, 2, 3, 2, 5, 2],
    ]
}
