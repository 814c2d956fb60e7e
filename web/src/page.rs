//! The games that a module contains, and the entry point for the page's requests.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, time::Duration};

use hushnet_base::{ClientId, Error, ErrorKind};
use hushnet_client::ClientSettings;
use hushnet_protocol::{holder_of, key_of_secret};
use hushnet_sim::{Game, Tools};
use qrcodegen::{QrCode, QrCodeEcc};
use serde_json::value::{RawValue, to_raw_value};

use crate::{
    View,
    call::{Call, Reply, Request, Start},
    engine::{AnyEngine, Engine, invalid},
    net::Net,
    view::Text,
};

type Starter = fn(ClientSettings, Rc<RefCell<Net>>) -> Box<dyn AnyEngine>;

/// Your games in a browser: the `main` of a program that is built for `wasm32-unknown-unknown`.
///
/// Give the module to a server's `--page`. It runs whichever of its games the server has.
#[derive(Default)]
#[must_use]
pub struct Page {
    /// Each game's constructor and its line of help about the controls, by game ID.
    games: BTreeMap<&'static str, (Starter, &'static str)>,
}

struct Module {
    page: Page,
    net: Rc<RefCell<Net>>,
    engine: Option<Box<dyn AnyEngine>>,
}

thread_local! {
    static MODULE: RefCell<Option<Module>> = const { RefCell::new(None) };
}

impl Page {
    /// A page with no game yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a game that is drawn as in a terminal, by [`Tools::draw`]. It needs no JavaScript.
    pub fn game<G: Tools>(self) -> Self {
        self.view::<Text<G>>()
    }

    /// Adds a game that your own `game.js` draws from this view.
    pub fn view<V: View>(mut self) -> Self {
        self.games.insert(V::Game::ID, (Engine::<V>::start, V::Game::controls()));
        self
    }

    /// Makes the games available to the page, and returns. Outside a browser this has no effect.
    pub fn run(self) {
        #[cfg(target_family = "wasm")]
        crate::exports::capture_panics();
        MODULE.set(Some(Module {
            page: self,
            net: Rc::new(Net::new(Duration::ZERO).into()),
            engine: None,
        }));
    }
}

impl Module {
    /// Starts the client. Returns the game's line of help about its controls.
    fn start(
        &mut self,
        Start { game, area, ticket, feed }: Start,
        random: &[u8],
    ) -> Result<&'static str, Error> {
        let Some(&(start, controls)) = self.page.games.get(&*game) else {
            let own = self.page.games.keys().copied().collect::<Vec<_>>().join(", ");
            let message = format!("the server runs {game}, and this page has only {own}");
            // A reload may bring another version of a game, but not another game.
            let name = |id: &str| id.split_once('/').map(|(name, _version)| name.to_owned());
            let is_version = self.page.games.keys().any(|own| name(own) == name(&game));
            let kind = if is_version { ErrorKind::Incompatible } else { ErrorKind::Invalid };
            return Err(Error::new(kind, message));
        };
        let (secret, instance) = random
            .split_first_chunk()
            .zip(random.last_chunk())
            .ok_or_else(|| invalid("the page passed too few random bytes for a secret"))?;
        let client = ClientId::from_key_hash(&key_of_secret(secret.0));
        let mut settings = ClientSettings::new(
            area.parse().map_err(invalid)?,
            client,
            u64::from_le_bytes(*instance),
        );
        settings.feed = feed.into();
        settings.credential.secret = secret.0.to_vec().into();
        if !ticket.is_empty() {
            (settings.client, settings.ticket) = holder_of(&ticket.parse()?);
        }
        self.engine = Some(start(settings, self.net.clone()));
        Ok(controls)
    }

    fn call(&mut self, request: &[u8], bytes: &[u8]) -> Result<Option<Box<RawValue>>, Error> {
        let Request(now, call) = serde_json::from_slice(request).map_err(invalid)?;
        self.net.borrow_mut().now = Duration::from_micros((now * 1000.0) as u64);
        match (call, &mut self.engine) {
            (Call::Start(start), _) => Ok(to_raw_value(self.start(start, bytes)?).ok()),
            (Call::QrCode(text), _) => Ok(to_raw_value(&qr_code(&text)?).ok()),
            (Call::Leave, engine) => Ok(engine.take().and(None)),
            (call, Some(engine)) => engine.call(call, bytes),
            (_, None) => Err(Error::new(ErrorKind::Stopped, "the client has left")),
        }
    }
}

/// The rows of a QR code, in which `true` is dark.
fn qr_code(text: &str) -> Result<Vec<Vec<bool>>, Error> {
    let code = QrCode::encode_binary(text.as_bytes(), QrCodeEcc::Medium)
        .map_err(|_| invalid("the text is too long for a QR code"))?;
    let row = |y| (0..code.size()).map(|x| code.get_module(x, y)).collect();
    Ok((0..code.size()).map(row).collect())
}

/// Handles one request from the page. Returns the reply as JSON, and the payloads of its sends.
pub fn answer(request: &[u8], bytes: &[u8]) -> (Vec<u8>, Vec<u8>) {
    let mut reply = Reply::default();
    let mut sent = Vec::new();
    let outcome = MODULE.with_borrow_mut(|module| {
        let module =
            module.as_mut().ok_or_else(|| invalid("the module's main must call Page::run"))?;
        let outcome = module.call(request, bytes);
        let deadline = module.engine.as_mut().and_then(|engine| engine.settle());
        reply.wake = deadline.map(|at| at.as_secs_f64() * 1000.0);
        let net = &mut *module.net.borrow_mut();
        reply.actions = std::mem::take(&mut net.actions);
        sent = std::mem::take(&mut net.bytes);
        outcome
    });
    match outcome {
        Ok(value) => reply.value = value,
        Err(error) => reply.error = Some((&error).into()),
    }
    (serde_json::to_vec(&reply).expect("every map in a reply has string keys"), sent)
}
