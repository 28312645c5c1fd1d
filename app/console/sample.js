// A table's sample. Its keys are drawn once, so that the projection holds still between clicks.

import * as api from "./api.js";

const MOST_ROWS = 1000;
const MOST_BYTES = 2 << 20;

export class Sample {
  #table;
  #signal;
  #read = null;

  constructor(table, signal) {
    this.#table = table;
    this.#signal = signal;
    const size = Math.min(MOST_ROWS, Math.floor(MOST_BYTES / (4 * table.spec.dim)));
    /** Gives {keys, error} and never fails: the rest of the page works without a sample. */
    this.drawn = api.sampleKeys(table, size, signal).then(
      (keys) => ({ keys }),
      (error) => ({ keys: [], error }),
    );
  }

  /** {rows, error}. They are read again if older than `version`, that of the rows beside them. */
  async rows(version = 0) {
    const { keys, error } = await this.drawn;
    if (!keys.length) return { rows: new Map(), error };
    const known = await this.#read;
    if (known?.version >= version) return known;
    this.#read = api
      .lookup(this.#table, keys, this.#signal)
      .catch((error) => ({ rows: new Map(), error }));
    return this.#read;
  }
}
