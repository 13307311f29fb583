use super::*;

const DEVICE: SecretKey = SecretKey([1; 32]);
const CONTROLLER: SecretKey = SecretKey([2; 32]);

fn initiate() -> (Handshake, Bytes) {
    match Handshake::start(9, "up/a", &DEVICE, &CONTROLLER.public().unwrap()).unwrap() {
        (handshake, Frame::Initiate { noise, .. }) => (handshake, noise),
        _ => panic!("not an Initiate"),
    }
}

fn pair() -> (Session, Session) {
    let (handshake, noise) = initiate();
    let accepted = accept(9, "up/a", &CONTROLLER, &noise).unwrap();
    assert_eq!(accepted.peer, DEVICE.public().unwrap());
    let Frame::Accept { noise, .. } = accepted.answer else { panic!("not an Accept") };
    (handshake.finish(&noise).unwrap(), accepted.session)
}

fn open(session: &mut Session, frame: &Frame) -> Result<Option<String>, SessionError> {
    let Frame::Sealed { nonce, ciphertext, .. } = frame else { panic!("not sealed") };
    session.open(*nonce, ciphertext)
}

#[test]
fn a_handshake_is_bound_to_its_topic_number_and_controller() {
    let (_, noise) = initiate();
    assert!(accept(9, "up/b", &CONTROLLER, &noise).is_err());
    assert!(accept(8, "up/a", &CONTROLLER, &noise).is_err());
    assert!(accept(9, "up/a", &SecretKey([3; 32]), &noise).is_err());
}

#[test]
fn frames_open_once_in_any_order_and_only_at_the_other_end() {
    let (mut device, mut controller) = pair();
    let first = device.seal(&"a secret").unwrap().remove(0);
    let second = device.seal(&"second").unwrap().remove(0);
    assert!(!encode(&first).windows(6).any(|window| window == b"secret"));

    assert_eq!(open(&mut device, &first), Err(SessionError::Forged));
    assert_eq!(open(&mut pair().1, &first), Err(SessionError::Forged));
    assert_eq!(open(&mut controller, &second), Ok(Some("second".into())));
    assert_eq!(open(&mut controller, &first), Ok(Some("a secret".into())));
    assert_eq!(open(&mut controller, &first), Err(SessionError::Replayed));

    for _ in 0..200 {
        open(&mut controller, &device.seal(&"more").unwrap()[0]).unwrap();
    }
    assert_eq!(open(&mut controller, &second), Err(SessionError::Replayed));
}

#[test]
fn a_forged_nonce_does_not_move_the_window() {
    let (mut device, mut controller) = pair();
    assert_eq!(controller.open::<String>(1 << 40, &[0; 40]), Err(SessionError::Forged));
    assert_eq!(open(&mut controller, &device.seal(&"x").unwrap()[0]), Ok(Some("x".into())));
}

#[test]
fn a_long_message_arrives_whole_or_not_at_all() {
    let (mut device, mut controller) = pair();
    let long = "x".repeat(100_000);
    let mut deliver = |controller: &mut Session, lost: Option<usize>| {
        let frames = device.seal(&long).unwrap();
        assert!(frames.iter().all(|frame| encode(frame).len() < 64 * 1024));
        let kept = frames.iter().enumerate().filter(|(index, _)| Some(*index) != lost);
        kept.filter_map(|(_, frame)| open(controller, frame).transpose()).collect::<Vec<_>>()
    };
    for lost in 0..6 {
        assert_eq!(deliver(&mut controller, Some(lost)), [], "part {lost} lost");
    }
    assert_eq!(deliver(&mut controller, None), [Ok(long.clone())]);
    controller.limit_incoming(50_000);
    assert_eq!(deliver(&mut controller, None), [Err(SessionError::TooLarge)]);
}
