/** Gives each new answer its turn on the room screen, however quickly the next slide comes. */

import type { Finished } from "./api.ts";

const HOLD_MS = 10_000;
/** While other answers wait their turn. */
const SHORT_HOLD_MS = 5000;

export class AnswerQueue {
  private readonly seen = new Set<string>();
  private readonly waiting: Finished[] = [];
  private shownSince = 0;
  private isFirst = true;

  /** The answer whose turn it is, if any, given the last few with the newest first. */
  current(finished: Finished[]): Finished | undefined {
    const now = Date.now();
    for (const line of finished.toReversed()) {
      const identity = `${line.content} ${line.time}`;
      // Those that were there before the page was opened have had their turn.
      const isNew = !this.seen.has(identity) && !line.is_late && !this.isFirst;
      this.seen.add(identity);
      if (isNew && this.waiting.push(line) === 1) this.shownSince = now;
    }
    this.isFirst = false;
    if (now - this.shownSince > (this.waiting.length > 1 ? SHORT_HOLD_MS : HOLD_MS)) {
      this.waiting.shift();
      this.shownSince = now;
    }
    return this.waiting[0];
  }
}
