// The dialog that brings the work in a thread's worktree into the main checkout.

import { h } from "../base/dom.js";
import { counted, visible } from "../base/text.js";
import { fileFacts } from "./file.js";
import { pathLine, preview, section } from "./preview.js";

const name = (text) => h("code", visible(text));

/** `landed` is given a sentence. `asked` is called once the thread has been asked to resolve a conflict. */
export function openLanding(parent, live, { landed, asked }) {
  async function look() {
    const found = await live.call("session.land");
    const { plan, branch, into, project, commits, files, file_count, conflicts, blocked, warnings } = found;
    const stop = ({ path, reason }) => pathLine(path, reason);
    const listed = files.length < file_count ? `, of which ${files.length} are listed` : "";
    const body = [
      h("p", "From ", name(branch), " into ", name(into), " in ", name(project), "."),
      section("Nothing can land, because of these conflicts", conflicts, (path) => pathLine(path), ".conflicts"),
      section("Nothing can land while these files are in the way", blocked, stop, ".conflicts"),
      warnings.map((text) => h("p.caution", visible(text))),
      plan && section(counted(commits.length, "commit"), commits, visible),
      plan && section(counted(file_count, "file") + listed, files, fileFacts),
      !plan && !conflicts.length && !blocked.length && h("p", "There is nothing to land."),
    ];
    async function land() {
      const { commit } = await live.call("session.land", { plan });
      landed(`Landed ${counted(file_count, "file")} in ${into}, which is now at ${commit.slice(0, 10)}.`);
    }
    const resolve = () => live.call("session.resolve").then(asked);
    if (conflicts.length) return { body, label: "Ask the thread to resolve it", act: resolve };
    return { body, label: "Land", act: plan && land };
  }
  preview(parent, { title: "Land this thread's work", look });
}
