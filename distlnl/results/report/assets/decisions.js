// The class that the reviewer chose for each key, kept in the browser and written out as CSV.

class Decisions {
  #name;
  #labels = new Map();
  #history = [];
  /** False once the browser has refused to store them. */
  durable = true;

  constructor(run) {
    this.#name = `distlnl:${run}`;
    this.load();
  }

  get size() {
    return this.#labels.size;
  }

  get canUndo() {
    return this.#history.length > 0;
  }

  get(key) {
    return this.#labels.get(key);
  }

  load() {
    if (!this.durable) return;
    try {
      this.#labels = new Map(JSON.parse(localStorage.getItem(this.#name)));
    } catch {
      this.durable = false;
    }
  }

  /** An undefined label takes the decision back. */
  set(key, label) {
    this.#history.push([key, this.get(key)]);
    this.#store(key, label);
  }

  /** Returns the key whose decision was taken back, if any. */
  undo() {
    const [key, label] = this.#history.pop() ?? [];
    if (key !== undefined) this.#store(key, label);
    return key;
  }

  #store(key, label) {
    this.load(); // Another tab may have decided meanwhile.
    if (label === undefined) this.#labels.delete(key);
    else this.#labels.set(key, label);
    try {
      localStorage.setItem(this.#name, JSON.stringify([...this.#labels]));
    } catch {
      this.durable = false;
    }
  }

  /** With a `confidence` column, distlnl reads every space and backslash as it stands. */
  csv(earlier) {
    // The apostrophe keeps a spreadsheet from running the cell, as in tables.py.
    const cell = (text) => `"${text.replace(/^('*[=+\-@])/, "'$1").replaceAll('"', '""')}"`;
    const rows = [...new Map([...earlier, ...this.#labels])];
    const lines = rows.map(([key, label]) => `${cell(key)},${cell(label)},1\n`);
    return `key,label,confidence\n${lines.join("")}`;
  }
}
