//! The public API, the flags and the protocol, against their snapshots in `tests/surface`, so that
//! none changes by accident. `HUSHNET_BLESS=1` writes them anew.
//!
//! A change that breaks a user's program needs its upgrade step in `CHANGELOG.md`. One that breaks the
//! protocol between peers and servers needs a new protocol number. See `docs/compatibility.md`.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use hushnet_base::{LinkId, NetAction, player_id};
use hushnet_e2e::packaging::{self, root};
use hushnet_proto::{self as proto, client_message, fact, hello::Purpose, server_message};
use hushnet_protocol::{Rules, admission, codec};
use hushnet_sim::{Fact, FactKind, World};
use prost::Message;
use quote::ToTokens;
use syn::{Attribute, Fields, ImplItem, Item, TraitItem, UseTree, Visibility};

use crate::process::start;

#[track_caller]
fn assert_snapshot(name: &str, lines: impl IntoIterator<Item = String>) {
    let (path, now) = (root().join("dev/e2e/tests/surface").join(name), Vec::from_iter(lines));
    if std::env::var_os("HUSHNET_BLESS").is_some() {
        fs::write(&path, now.join("\n") + "\n").unwrap();
    }
    let before = fs::read_to_string(path).unwrap();
    let (before, now): (BTreeSet<_>, BTreeSet<_>) =
        (before.lines().collect(), now.iter().map(String::as_str).collect());
    let (gone, new): (Vec<_>, Vec<_>) =
        (before.difference(&now).collect(), now.difference(&before).collect());
    assert!(gone.is_empty() && new.is_empty(), "{name} has lost {gone:#?} and gained {new:#?}");
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
        .into_iter()
        .flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] })
        .collect()
}

fn items(file: &Path) -> Vec<Item> {
    syn::parse_file(&fs::read_to_string(file).unwrap()).unwrap().items
}

fn text(tokens: &impl ToTokens) -> String {
    let tight = [" <", "< ", " >", " ,", " :", ":: ", " (", "& ", "# ", " ;"];
    let text = tight
        .iter()
        .fold(tokens.to_token_stream().to_string(), |text, gap| text.replace(gap, gap.trim()));
    text.replace(",)", ")").replace(",}", " }")
}

/// The attributes that affect users, or `None` if the item is hidden.
fn marks(attributes: &[Attribute]) -> Option<String> {
    let all: Vec<_> = attributes.iter().map(text).collect();
    let shown =
        all.iter().filter(|mark| mark.starts_with("#[derive") || *mark == "#[non_exhaustive]");
    (!all.contains(&"#[doc(hidden)]".to_owned()))
        .then(|| shown.map(|mark| format!(" {mark}")).collect())
}

fn fields(fields: &Fields, all: bool) -> Vec<String> {
    let shown = fields.iter().filter(|field| all || matches!(field.vis, Visibility::Public(_)));
    shown.map(|field| format!("{}: {}", text(&field.ident), text(&field.ty))).collect()
}

/// What an item of an internal crate adds to the type of this name.
fn lines_of(name: &str, item: &Item) -> Option<Vec<String>> {
    let is_it = |vis: &Visibility, ident: &syn::Ident| {
        matches!(vis, Visibility::Public(_)) && ident == name
    };
    Some(match item {
        Item::Struct(it) if is_it(&it.vis, &it.ident) => [
            vec![format!("struct{}{}", text(&it.generics), marks(&it.attrs)?)],
            fields(&it.fields, false),
        ]
        .concat(),
        Item::Enum(it) if is_it(&it.vis, &it.ident) => {
            let variant = |v: &syn::Variant| {
                Some(format!(
                    "{}({}){}",
                    v.ident,
                    fields(&v.fields, true).join(", "),
                    marks(&v.attrs)?
                ))
            };
            [format!("enum{}{}", text(&it.generics), marks(&it.attrs)?)]
                .into_iter()
                .chain(it.variants.iter().filter_map(variant))
                .collect()
        }
        Item::Fn(it) if is_it(&it.vis, &it.sig.ident) => vec![text(&it.sig)],
        Item::Type(it) if is_it(&it.vis, &it.ident) => vec![format!("type = {}", text(&it.ty))],
        Item::Trait(it) if is_it(&it.vis, &it.ident) => {
            let member = |item: &TraitItem| match item {
                TraitItem::Fn(it) => {
                    text(&it.sig) + if it.default.is_some() { " { .. }" } else { "" }
                }
                TraitItem::Type(it) => format!("type {}: {}", it.ident, text(&it.bounds)),
                TraitItem::Const(it) => format!("const {}: {}", it.ident, text(&it.ty)),
                other => text(other),
            };
            [format!("trait{}: {}", text(&it.generics), text(&it.supertraits))]
                .into_iter()
                .chain(it.items.iter().map(member))
                .collect()
        }
        Item::Impl(it) if text(&it.self_ty).split('<').next() == Some(name) => {
            match marks(&it.attrs).and(Some(&it.trait_))? {
                Some((_, path, _)) => vec![format!("impl {}", text(path))],
                None => (it.items.iter())
                    .filter_map(|item| match item {
                        ImplItem::Fn(it) if matches!(it.vis, Visibility::Public(_)) => {
                            marks(&it.attrs).map(|_| text(&it.sig).replace("(mut self", "(self"))
                        }
                        ImplItem::Const(it) if matches!(it.vis, Visibility::Public(_)) => {
                            Some(format!("const {}: {}", it.ident, text(&it.ty)))
                        }
                        _ => None,
                    })
                    .collect(),
            }
        }
        _ => return None,
    })
}

fn names(tree: &UseTree) -> Vec<String> {
    match tree {
        UseTree::Path(path) => names(&path.tree),
        UseTree::Name(name) => vec![name.ident.to_string()],
        UseTree::Group(group) => group.items.iter().flat_map(names).collect(),
        _ => Vec::new(),
    }
}

#[test]
fn the_public_api_is_its_snapshot() {
    let unfold =
        |item| if let Item::Mod(module) = item { module.content.unwrap().1 } else { vec![item] };
    let mut lines = BTreeSet::new();
    for export in items(&root().join("shared/hushnet/src/lib.rs")).into_iter().flat_map(unfold) {
        let Item::Use(syn::ItemUse { tree: tree @ UseTree::Path(_), .. }) = export else {
            continue;
        };
        let path = text(&tree);
        let Some((source, _)) =
            path.strip_prefix("hushnet_").and_then(|rest| rest.split_once("::"))
        else {
            continue;
        };
        let folder =
            ["shared", "services", "."].map(|group| root().join(group).join(source).join("src"));
        let all: Vec<_> = files(folder.iter().find(|folder| folder.is_dir()).unwrap())
            .iter()
            .flat_map(|file| items(file))
            .collect();
        for name in names(&tree) {
            let own: Vec<_> =
                all.iter().filter_map(|item| lines_of(&name, item)).flatten().collect();
            assert!(!own.is_empty(), "{name} was not found");
            lines.extend(own.into_iter().map(|line| format!("{name}: {line}")));
        }
    }
    assert_snapshot("api.txt", lines);
}

/// Users move these between threads.
const _: fn() = || {
    use hushnet::{Error, Frame, Lobby, Peer, PeerBuilder, Server};
    type Yard = hushnet_arcade::Yard;
    fn is_send<T: Send>() {}
    fn is_shared<T: Send + Sync>() {}
    is_send::<(Peer<Yard>, PeerBuilder<Yard>, Lobby<Yard>)>();
    is_shared::<(Server<Yard>, Frame<Yard>, Error)>();
};

fn flags(command: &str) -> Vec<String> {
    let (help, mut lines, mut heading) = (start(&format!("{command} -h")).text(), Vec::new(), "");
    for line in help.lines() {
        let first = line.trim().split("  ").next().unwrap();
        match (line.starts_with(' '), heading) {
            (false, _) => heading = line,
            (_, "Commands:") if first != "help" => {
                lines.extend(flags(&format!("{command} {first}")))
            }
            _ if first.starts_with("--game") || first.contains("--help") => {}
            _ if first.starts_with(['-', '<']) || heading == "Arguments:" => {
                lines.push(format!("hushnet{command} {first}"))
            }
            _ => {}
        }
        let note = |name| Some(line.split_once(name)?.1.split_once([']', '='])?.0);
        // Every command takes `--game`, so its choices are listed once.
        let choices = note("[possible values: ")
            .filter(|_| command.is_empty() || !first.starts_with("--game"))
            .into_iter()
            .flat_map(|all| all.split(", "));
        lines.extend(note("[env: ").map(|name| format!("hushnet{command} reads {name}")));
        lines.extend(choices.map(|choice| format!("hushnet{command} offers {choice}")));
    }
    [vec![format!("hushnet{command}")], lines].concat()
}

#[test]
fn the_flags_are_their_snapshot() {
    assert_snapshot("flags.txt", flags(""));
    assert!(start("--version").text().contains("(sprocket-yard/1, plaza/1, ball/1)"));
    // The script is longer than a pipe holds, so it is read as it comes.
    let mut completions = Command::new(env!("CARGO_BIN_EXE_hushnet-under-test"));
    let script = completions.args(["completions", "bash"]).output().unwrap().stdout;
    assert!(String::from_utf8(script).unwrap().contains("--ticket-keys"));
}

#[test]
fn the_schema_is_its_snapshot() {
    let (mut lines, mut scope) = (Vec::new(), Vec::<String>::new());
    for file in files(&root().join("proto/hushnet")) {
        for line in fs::read_to_string(file)
            .unwrap()
            .lines()
            .map(|line| line.split("//").next().unwrap().trim())
        {
            match line.strip_suffix(" {") {
                Some(opening) => scope.push(opening.to_owned()),
                None if line == "}" => drop(scope.pop()),
                None if scope.is_empty() && !line.ends_with("{}") || line.is_empty() => {}
                None => lines.push([&scope[..], &[line.to_owned()]].concat().join(": ")),
            }
        }
    }
    assert_snapshot("schema.txt", lines);
}

#[test]
fn the_wire_messages_are_their_snapshot() {
    type Yard = hushnet_arcade::Yard;

    let input =
        FactKind::Input { sequence: 2, value: hushnet_arcade::Pad { stick: -90, jump: true } };
    let input = codec::encode_fact::<Yard>(5, &Fact { player: player_id(8), kind: input }).unwrap();
    let join = proto::Fact {
        kind: Some(fact::Kind::Join(proto::Join { name: "é".into(), ..Default::default() })),
        ..input.clone()
    };
    let batch = proto::Batch {
        first_tick: 54,
        ticks: 6,
        facts: vec![join, input],
        hash: Some(7),
        ..Default::default()
    };
    let hello = |purpose| match admission::hello(LinkId(0), "game/1", &Default::default(), purpose)
    {
        NetAction::Send(_, _, bytes) => bytes.to_vec(),
        NetAction::Close(..) => unreachable!(),
    };
    let down = |kind| proto::ServerMessage { kind: Some(kind) }.encode_to_vec();
    let welcome = proto::Welcome {
        rules: Some(Rules::default().into()),
        clock: -3,
        lineage: vec![proto::Incarnation { id: 1, first_tick: 60, revived: false }],
        epoch: 2,
        ..Default::default()
    };
    let ping = client_message::Kind::Ping(proto::Ping {
        sent: 9,
        input_delay: 1,
        rollback: None,
        anchor: Some(60),
    });
    let messages = [
        (
            "watch",
            hello(Purpose::Watch(proto::Watch {
                resume_tick: Some(60),
                incarnation: 1,
                ..Default::default()
            })),
        ),
        (
            "play",
            hello(Purpose::Play(proto::Play {
                name: "Left".into(),
                slots: vec![0, 1],
                instance: 3,
                ..Default::default()
            })),
        ),
        ("ping", proto::ClientMessage { kind: Some(ping) }.encode_to_vec()),
        ("welcome", down(server_message::Kind::Welcome(welcome))),
        (
            "feed",
            down(server_message::Kind::Feed(proto::Feed {
                batches: hushnet_protocol::PlayerTable::default().pack([&batch]),
                interval_ms: 100,
                audience: 12,
                ..Default::default()
            })),
        ),
        (
            "snapshot",
            codec::encode_snapshot(&World::new(Yard::default(), 60, 60, 1))
                .unwrap()
                .message
                .to_vec(),
        ),
    ];
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    assert_snapshot("wire.txt", messages.map(|(name, bytes)| format!("{name} {}", hex(&bytes))));
}

#[test]
fn a_client_needs_none_of_a_server_s_crates() {
    packaging::client_only().unwrap();
}

#[test]
fn the_crates_can_be_packaged_and_the_guide_s_crate_finds_them_by_git() {
    packaging::resolve().unwrap();
}
