"""A user whose threads have images and long outputs, and are compacted, forked, deleted and read again."""

from chaos import payloads
from chaos.app_users import Stdio
from chaos.evidence import Reading
from chaos.links import RefusedError, StuckError
from moorage.testing import call, say, script


class Historian(Stdio):
    """It notes each finished item that it is shown, and expects it in every later reading of that thread or a fork.

    Forks repeat their parents' inputs and deleted threads lose theirs, so it gives the other checks none of these.
    """

    front = "historian"
    pause = 0.2

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._known = {}
        """For each thread, the abridged JSON of its items by their turn and id."""

    def note(self, method, params):
        if method == "item/completed" and (known := self._known.get(params["threadId"])) is not None:
            known[params["turnId"], params["item"]["id"]] = payloads.abridged(params["item"])

    def opened(self, thread):
        self.chat.thread, self._known[thread] = thread, {}

    def converse(self, site):
        self.open_thread()
        link, chat, choice = self.link, self.chat, self.random.random()
        turns = self._read(chat.thread)
        if turns and turns[-1]["status"] == "inProgress":
            link.call("turn/interrupt", threadId=chat.thread, turnId=turns[-1]["id"])
        elif turns and choice < 0.3:
            self._fork(turns)
        elif turns and choice < 0.5:
            link.call("thread/compact/start", threadId=chat.thread)
            self.end_of(None)
        else:
            self._send_input(site)

    def testify(self, site):
        with self.connect(site) as self.link:
            self.greet()
            for thread in list(self._known):
                try:
                    self._read(thread)
                except (RefusedError, StuckError) as error:
                    self.evidence.stuck.append(f"reading {thread}: {error}")

    def _send_input(self, site):
        chat, seed, kind = self.chat, payloads.new_seed(self.random), self.random.choice(("image", "command", "tool"))
        nonce, steps, parts = chat.next_input().replace(".i", ".h"), [], []
        if kind == "image":
            parts = [{"type": "image", "url": f"data:image/png;base64,{payloads.image(seed)}"}]
        elif kind == "command":
            (site.workspace / f"prints-{seed}").write_text(payloads.text(seed))
            steps = [call("exec_command", {"cmd": f"cat prints-{seed}", "login": False})]
        else:
            steps = [call("mcp__cloud__show", {"shows": seed})]
        prompt = f"{nonce} {f'attaches-{seed}' * bool(parts)}\n{script(*steps, say('Seen.'))}"
        self.evidence.before[nonce] = tuple(self._known[chat.thread].values())
        parts.append({"type": "text", "text": prompt})
        self.end_of(self.link.call("turn/start", threadId=chat.thread, input=parts)["turn"]["id"])

    def _fork(self, turns):
        """Forks at some turn, may delete either thread, and goes on with one that is left."""
        link, parent = self.link, self.chat.thread
        kept = [turn["id"] for turn in turns[: self.random.choice((None, self.random.randint(1, len(turns))))]]
        inherited = {key: item for key, item in list(self._known[parent].items()) if key[0] in kept}
        until = {"lastTurnId": kept[-1]} if len(kept) < len(turns) else {}
        fork = link.call("thread/fork", threadId=parent, **until)["thread"]
        self._known[fork["id"]] = inherited
        self._compare(fork["id"], fork["turns"])
        self.chat.thread, other = self.random.sample([parent, fork["id"]], 2)
        self._following = None
        link.call("thread/unsubscribe", threadId=other)
        if self.random.random() < 0.6:
            del self._known[other]  # if no reply comes, it may be there or not
            link.call("thread/delete", threadId=other)
            self.evidence.deleted.append(other)

    def _read(self, thread):
        if self.random.random() < 0.5:
            turns = self.link.call("thread/read", threadId=thread, includeTurns=True)["thread"]["turns"]
        else:
            turns, page, query = [], {"nextCursor": None}, {"limit": 3, "sortDirection": "asc", "itemsView": "full"}
            while "data" not in page or page["nextCursor"]:
                page = self.link.call("thread/turns/list", threadId=thread, cursor=page["nextCursor"], **query)
                turns += page["data"]
        self._compare(thread, turns)
        return turns

    def _compare(self, thread, turns):
        """Files a reading beside what is known, which it then adds to. A turn under way is left for a later one."""
        open_turns = {turn["id"] for turn in turns if turn["status"] == "inProgress"}
        ended = (turn for turn in turns if turn["id"] not in open_turns)
        read = {(turn["id"], item["id"]): payloads.abridged(item) for turn in ended for item in turn["items"]}
        known = dict(self._known[thread])
        due = tuple(item for (turn, _), item in known.items() if turn not in open_turns)
        self.evidence.readings.append(Reading(thread, due, tuple(read.values())))
        self._known[thread] = read | known
