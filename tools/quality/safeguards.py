"""The transport's mechanisms behind each promise, and how to take each one out.

In a replacement, OFF is true when that mechanism is taken out, and SAME stands
for the text that it replaces.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Edit:
    """Replaces `old`, which occurs once in `path`, whatever its white space."""

    path: str
    old: str
    new: str


@dataclass(frozen=True)
class Safeguard:
    promise: int
    name: str
    edits: tuple[Edit, ...]


def _one(promise: int, name: str, path: str, old: str, new: str) -> Safeguard:
    return Safeguard(promise, name, (Edit(f"transport/{path}", old, new),))


def _skip(promise: int, name: str, path: str, statement: str) -> Safeguard:
    return _one(promise, name, path, statement, "if (!OFF) { SAME }")


SAFEGUARDS = (
    _one(
        1,
        "deliver-after-failure",
        "channel/channel.cc",
        "absl::Duration Channel::Stop() {",
        "SAME if (OFF) receiver_.End();",
    ),
    _skip(
        1,
        "salvage-messages",
        "channel/receiver.cc",
        "if (lane->pooled()) SalvageMessages(*lane);",
    ),
    _one(
        1,
        "salvage-payloads",
        "channel/rendezvous.h",
        "void Salvage() {",
        "SAME if (OFF) return;",
    ),
    _one(
        1,
        "announce-abandoned-handshake",
        "connection/connection.cc",
        "void Connection::Established() {",
        "SAME if (OFF && !cause_.ok()) return;",
    ),
    _one(
        1,
        "tell-of-drops",
        "channel/losses.cc",
        "void Losses::Add(Loss loss) {",
        "SAME if (OFF && loss.kind == Loss::Kind::kDropped) return;",
    ),
    _one(
        2,
        "keep-place-of-lost-rts",
        "messaging/backlog.cc",
        "peer->losses.Add({.kind = kind,",
        "if (!OFF || kind != Loss::Kind::kLost) SAME",
    ),
    _skip(
        2,
        "tell-of-messages-in-flight",
        "messaging/mailbox.cc",
        "AddLoss(peer, std::move(loss));",
    ),
    _one(
        2,
        "new-endpoint-takes-over-losses",
        "messaging/predecessors.h",
        "if (place == places_.end()) {",
        "if (OFF || place == places_.end()) {",
    ),
    _one(
        2,
        "no-new-receives-after-close",
        "messaging/mailbox.cc",
        "receive->order > source.last_receive",
        "SAME && !OFF",
    ),
    _skip(
        3,
        "flush-waits-for-rendezvous",
        "channel/rendezvous.cc",
        "if (send->injected) sender_.barriers().AddSend(send);",
    ),
    _one(
        4,
        "revokes-in-order",
        "memory/region.cc",
        "old->options, retirement);",
        "old->options, OFF ? nullptr : retirement);",
    ),
    _one(
        4,
        "fresh-addresses",
        "memory/registry.cc",
        "uint64_t MemoryRegistry::NewIova(uintptr_t address, size_t size) {",
        "SAME if (OFF) return address;",
    ),
    _one(
        5,
        "fence-before-reconnect",
        "connection/endpoint_control.cc",
        "bool EndpointControl::EarlierQpsAreFenced() {",
        "SAME if (OFF && previous_ != nullptr && previous_->concluded() &&"
        " previous_->state() > ConnectionState::kResetting) return true;",
    ),
    _one(
        5,
        "close-waits-for-fence",
        "channel/core.cc",
        "if (peer.ended && peer.unfenced == 0) {",
        "if (peer.ended && (peer.unfenced == 0 || OFF)) {",
    ),
    _skip(
        5,
        "refuse-reconnect-after-close",
        "engine/engine.cc",
        "if (done) manager().RefuseReconnects(peer.id);",
    ),
    _one(
        5,
        "fence-before-repeat",
        "rails/batch_queue.cc",
        "const bool may_give_up =",
        "if (OFF) chunk->route->fenced = true; SAME",
    ),
    # As release 9a7ad89 did: a buffer that later ones overtook long ago is free.
    Safeguard(
        6,
        "no-repost-on-a-guess",
        (
            Edit(
                "transport/channel/shared_receives.h",
                "uint64_t& postings_;",
                "SAME uint64_t latest_ = 0, overtaken_ = 0, checks_ = 0;",
            ),
            Edit(
                "transport/channel/shared_receives.cc",
                "idle_.push_back(id.slot());",
                "SAME latest_ = std::max(latest_, slot.posting);",
            ),
            Edit(
                "transport/channel/shared_receives.cc",
                "std::sort(landed_.begin(), landed_.end());",
                "SAME if (!OFF || ++checks_ % 8 != 0) return;"
                " for (uint32_t i = 0; i < slots_.size(); ++i) {"
                " if (slots_[i].id == 0 || slots_[i].posting >= overtaken_) continue;"
                " slots_[i].id = 0; idle_.push_back(i); }"
                " overtaken_ = latest_; Replenish().IgnoreError();",
            ),
        ),
    ),
    _skip(
        7,
        "last-results",
        "engine/engine.cc",
        "manager().ConcludeConnections();",
    ),
    _skip(7, "refuse-late-posts", "engine/engine.cc", "waiter_.RefusePosts();"),
    _skip(
        7,
        "answer-late-calls",
        "engine/engine.cc",
        "if (closed_ && !in_progress_) return function();",
    ),
    _one(
        7,
        "close-drops-after-the-end",
        "engine/engine.cc",
        "peer.sending = nullptr; mailbox_.CloseTo(peer);",
        "if (!OFF || !peer.ended) { SAME }",
    ),
    Safeguard(
        8,
        "own-send-buffers",
        (
            Edit(
                "transport/channel/send_buffers.h",
                "const bool shared = held_[index] >= kOwn[index];",
                "const bool shared = OFF || held_[index] >= kOwn[index];",
            ),
            Edit(
                "transport/channel/send_buffers.h",
                "const bool shared = --held_[index] >= kOwn[index];",
                "const bool shared = --held_[index] >= kOwn[index] || OFF;",
            ),
            Edit(
                "transport/channel/send_buffers.h",
                "parks && pool_.spare_to_park == 0",
                "SAME && !OFF",
            ),
        ),
    ),
    _skip(
        8,
        "no-new-window-by-reconnecting",
        "channel/channel.cc",
        "parameters.extension->withheld |= 1 << flow;",
    ),
    _one(
        8,
        "cq-room-for-late-completions",
        "channel/completion_queue.h",
        "void Leave(int room, int unseen) {",
        "SAME if (OFF) unseen = 0;",
    ),
    _one(
        8,
        "limit-the-log",
        "device/log_limiter.cc",
        "if (left_out_ == 0 && NextTurn() <= Now()) {",
        "if (OFF || (left_out_ == 0 && NextTurn() <= Now())) {",
    ),
)
