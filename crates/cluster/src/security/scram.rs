//! Both sides of SCRAM (RFC 5802). As in Kafka, names and passwords are not normalised.

use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::{digest, hmac, pbkdf2};
use wire::access::{Credential, Hidden, Scram};
use wire::platform::Host;

pub const ITERATIONS: RangeInclusive<u32> = 4096..=16_384;

pub fn key_length(scram: Scram) -> usize {
    algorithm(scram).digest_algorithm().output_len()
}

fn algorithm(scram: Scram) -> hmac::Algorithm {
    if scram == Scram::Sha256 { hmac::HMAC_SHA256 } else { hmac::HMAC_SHA512 }
}

pub(super) fn sign(scram: Scram, key: &[u8], text: &[u8]) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(algorithm(scram), key), text).as_ref().into()
}

fn hash(scram: Scram, bytes: &[u8]) -> Vec<u8> {
    digest::digest(algorithm(scram).digest_algorithm(), bytes).as_ref().into()
}

fn xor(left: &[u8], right: &[u8]) -> Vec<u8> {
    left.iter().zip(right).map(|(a, b)| a ^ b).collect()
}

/// Compares in a time that does not reveal where the inputs differ.
pub(super) fn are_equal(left: &[u8], right: &[u8]) -> bool {
    let key = hmac::Key::new(hmac::HMAC_SHA256, &[]);
    hmac::verify(&key, left, hmac::sign(&key, right).as_ref()).is_ok()
}

pub fn random_text(host: &dyn Host) -> String {
    let mut bytes = [0; 24];
    host.fill_random(&mut bytes);
    text_of(&bytes)
}

/// Encodes the first 24 bytes as the text of a salt or a nonce.
pub fn text_of(bytes: &[u8]) -> String {
    STANDARD.encode(&bytes[..24])
}

pub fn salted(scram: Scram, password: &str, salt: &[u8], iterations: u32) -> Vec<u8> {
    let kind = if scram == Scram::Sha256 { pbkdf2::PBKDF2_HMAC_SHA256 } else { pbkdf2::PBKDF2_HMAC_SHA512 };
    let mut key = vec![0; key_length(scram)];
    pbkdf2::derive(
        kind,
        NonZeroU32::new(iterations).unwrap_or(NonZeroU32::MIN),
        salt,
        password.as_bytes(),
        &mut key,
    );
    key
}

pub fn credential(scram: Scram, salted: &[u8], salt: &[u8], iterations: u32) -> Credential {
    Credential {
        salt: Hidden(salt.to_vec().into()),
        iterations,
        stored_key: Hidden(hash(scram, &sign(scram, salted, b"Client Key")).into()),
        server_key: Hidden(sign(scram, salted, b"Server Key").into()),
    }
}

/// Splits off the GS2 header of SCRAM and OAUTHBEARER. Returns its authorization id and the rest.
pub(super) fn split_header(message: &str) -> Option<(Option<String>, &str)> {
    let (acts_as, rest) = message.strip_prefix(['n', 'y'])?.strip_prefix(',')?.split_once(',')?;
    Some((if acts_as.is_empty() { None } else { Some(unescape(acts_as.strip_prefix("a=")?)?) }, rest))
}

fn unescape(name: &str) -> Option<String> {
    let is_sound = name.split('=').skip(1).all(|it| it.starts_with("2C") || it.starts_with("3D"));
    is_sound.then(|| name.replace("=2C", ",").replace("=3D", "="))
}

/// The values of the first fields, which must have these names. Extensions may follow.
fn fields<'a, const N: usize>(message: &'a str, names: [&str; N]) -> Option<[&'a str; N]> {
    let values = message
        .split(',')
        .zip(names)
        .map(|(field, name)| field.strip_prefix(name).filter(|it| !it.is_empty()));
    values.collect::<Option<Vec<_>>>()?.try_into().ok()
}

/// The server's side, between the client's two messages.
#[derive(Clone)]
pub struct Challenge {
    pub user: String,
    pub text: String,
    pub(super) scram: Scram,
    pub(super) credential: Credential,
    header: String,
    client_first: String,
    client_nonce: String,
    nonce: String,
}

impl Challenge {
    pub fn new(
        scram: Scram,
        message: &str,
        own_nonce: &str,
        find: impl FnOnce(&str) -> Credential,
    ) -> Option<Self> {
        let (acts_as, bare) = split_header(message)?;
        let [user, client_nonce] = fields(bare, ["n=", "r="])?;
        let user = unescape(user).filter(|user| acts_as.is_none_or(|it| it == *user))?;
        let (credential, nonce) = (find(&user), format!("{client_nonce}{own_nonce}"));
        Some(Self {
            text: format!("r={nonce},s={},i={}", STANDARD.encode(&credential.salt.0), credential.iterations),
            header: STANDARD.encode(&message[..message.len() - bare.len()]),
            client_first: bare.into(),
            client_nonce: client_nonce.into(),
            user,
            scram,
            credential,
            nonce,
        })
    }

    /// The server's last message, if the client knows the password.
    pub fn verify(&self, message: &str) -> Option<String> {
        let (unproven, proof) = message.rsplit_once(",p=")?;
        let [header, nonce] = fields(unproven, ["c=", "r="])?;
        // librdkafka before 2.6.1 prepends the client's nonce a second time.
        let is_ours = nonce == self.nonce || nonce.strip_prefix(&self.client_nonce) == Some(&self.nonce);
        let proof = STANDARD.decode(proof).ok().filter(|it| it.len() == key_length(self.scram))?;
        let transcript = format!("{},{},{unproven}", self.client_first, self.text);
        let Credential { stored_key, server_key, .. } = &self.credential;
        let client_key = xor(&proof, &sign(self.scram, &stored_key.0, transcript.as_bytes()));
        (is_ours && header == self.header && are_equal(&hash(self.scram, &client_key), &stored_key.0))
            .then(|| format!("v={}", STANDARD.encode(sign(self.scram, &server_key.0, transcript.as_bytes()))))
    }
}

pub fn client_first(user: &str, nonce: &str) -> String {
    format!("n,,n={},r={nonce}", user.replace('=', "=3D").replace(',', "=2C"))
}

/// The client's last message, and the answer by which the server proves that it knows the user too.
pub fn client_final(scram: Scram, password: &str, first: &str, challenge: &str) -> Option<(String, String)> {
    let (_, bare) = split_header(first)?;
    let ([_, own_nonce], [nonce, salt, iterations]) =
        (fields(bare, ["n=", "r="])?, fields(challenge, ["r=", "s=", "i="])?);
    let iterations =
        iterations.parse().ok().filter(|it| ITERATIONS.contains(it) && nonce.starts_with(own_nonce))?;
    let salted = salted(scram, password, &STANDARD.decode(salt).ok()?, iterations);
    let (client_key, unproven) = (sign(scram, &salted, b"Client Key"), format!("c=biws,r={nonce}"));
    let transcript = format!("{bare},{challenge},{unproven}");
    let proof = xor(&client_key, &sign(scram, &hash(scram, &client_key), transcript.as_bytes()));
    let signature = sign(scram, &sign(scram, &salted, b"Server Key"), transcript.as_bytes());
    Some((format!("{unproven},p={}", STANDARD.encode(proof)), format!("v={}", STANDARD.encode(signature))))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn challenge(scram: Scram, first: &str, own_nonce: &str) -> Option<Challenge> {
        Challenge::new(scram, first, own_nonce, |_| {
            credential(scram, &salted(scram, "pencil", b"salt", 4096), b"salt", 4096)
        })
    }

    #[test]
    fn only_the_password_answers_a_challenge_and_only_that_one() {
        for scram in [Scram::Sha256, Scram::Sha512] {
            let first = client_first("a,b=c", "abc");
            let asked = challenge(scram, &first, "xyz").unwrap();
            let (last, signature) = client_final(scram, "pencil", &first, &asked.text).unwrap();
            assert_eq!((&*asked.user, asked.verify(&last)), ("a,b=c", Some(signature)));
            assert_eq!(asked.verify(&client_final(scram, "pen", &first, &asked.text).unwrap().0), None);
            assert_eq!(challenge(scram, &first, "later").unwrap().verify(&last), None);
        }
    }

    #[test]
    fn a_client_cannot_ask_to_act_as_another_or_for_channel_binding() {
        assert!(challenge(Scram::Sha256, "n,a=bob,n=bob,r=abc,some=extension", "x").is_some());
        for first in ["n,a=admin,n=bob,r=abc", "p=tls-unique,,n=bob,r=abc", "n,,n=b=ob,r=abc", "n,,n=bob"] {
            assert!(challenge(Scram::Sha256, first, "x").is_none(), "{first}");
        }
    }

    #[test]
    fn a_client_refuses_a_foreign_nonce_and_a_cheap_or_endless_hash() {
        for asked in ["r=xyz,s=c2FsdA==,i=4096", "r=abcx,s=c2FsdA==,i=1", "r=abcx,s=c2FsdA==,i=2000000000"] {
            assert_eq!(client_final(Scram::Sha256, "pencil", "n,,n=bob,r=abc", asked), None);
        }
    }
}
