//! A connection that sends exactly what it is told.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use bytes::Bytes;
use wire::kafka::{SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest};
use wire::{ErrorCode, Request, frame};

use crate::harness::PATIENCE;

pub struct Raw(pub TcpStream);

impl Raw {
    pub fn connect(address: &str) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_nodelay(true).unwrap();
        Self(stream)
    }

    pub fn logged_in(address: &str, user: &str) -> Self {
        let mut raw = Self::connect(address);
        assert_eq!(raw.log_in(user).error_code, ErrorCode::NONE);
        raw
    }

    pub fn log_in(&mut self, user: &str) -> SaslAuthenticateResponse {
        self.authenticate("PLAIN", format!("\0{user}\0{user}-secret"))
    }

    pub fn authenticate(&mut self, mechanism: &str, message: String) -> SaslAuthenticateResponse {
        assert_eq!(
            self.call(&SaslHandshakeRequest { mechanism: mechanism.into() }).error_code,
            ErrorCode::NONE
        );
        self.call(&SaslAuthenticateRequest { auth_bytes: message.into() })
    }

    /// Sends a whole frame. `None` if the node closes the connection instead of answering.
    pub fn exchange(&mut self, frame: &[u8]) -> Option<Bytes> {
        let mut exchange = || {
            let mut size = [0; 4];
            self.0.write_all(frame)?;
            self.0.read_exact(&mut size)?;
            let mut answer = vec![0; u32::from_be_bytes(size) as usize];
            self.0.read_exact(&mut answer).map(|()| answer.into())
        };
        exchange().inspect_err(|it| assert_ne!(it.kind(), ErrorKind::WouldBlock, "the node is silent")).ok()
    }

    pub fn try_call<R: Request>(&mut self, version: i16, request: &R) -> Option<R::Response> {
        let answer = self.exchange(&frame::encode_request(request, version, 0, "test"))?;
        Some(frame::decode_response::<R>(answer, version).unwrap().1)
    }

    #[track_caller]
    pub fn call_at<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        self.try_call(version, request).expect("the connection was closed")
    }

    #[track_caller]
    pub fn call<R: Request>(&mut self, request: &R) -> R::Response {
        self.call_at(*R::VERSIONS.end(), request)
    }

    /// Waits for it.
    pub fn is_closed(&mut self) -> bool {
        self.exchange(&[]).is_none()
    }
}

/// The error codes in a response's `Debug` output, without repeats and without NONE.
pub fn errors(response: &str) -> Vec<&str> {
    let codes = response.split("error_code: ").skip(1).filter_map(|it| it.split([',', ' ']).next());
    let mut codes = Vec::from_iter(codes.filter(|&it| it != "NONE"));
    codes.sort();
    codes.dedup();
    codes
}
