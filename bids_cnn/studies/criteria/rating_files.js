// The table that Export writes, and reading it back after a spreadsheet may have saved it again.

/** A fault in an imported file, in words for the rater. */
class FileFault extends Error {}

function exportText(rater) {
  const entries = loadEntries(rater);
  const columns = [...fields.map((field) => field.column), ...flags];
  const lines = [["participant_id", "session_id", "rater", "selection", ...columns, "scan_checksum"]];
  for (const person of page.cases) {
    const entry = getEntry(entries, person);
    if (!isBegun(entry)) {
      continue;
    }
    const grades = fields.map((field) => cellOf(field, entry[field.column]));
    const marks = flags.map((flag) => entry[flag]);
    lines.push([person.participant, person.session, rater, entry.selection, ...grades, ...marks, person.checksum]);
  }
  const written = (cell) => String(cell ?? "") || "n/a";
  return lines.map((line) => `${line.map(written).join("\t")}\n`).join("");
}

function cellOf(field, value) {
  if (field.only_words) {
    return field.words[field.grades.indexOf(value)];
  }
  return value;
}

/** Excel saves text as UTF-16, UTF-8 or Windows' own encoding. */
function decode(bytes) {
  if (bytes[0] === 0xff && bytes[1] === 0xfe) {
    return new TextDecoder("utf-16le").decode(bytes);
  }
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    return new TextDecoder("windows-1252").decode(bytes);
  }
}

function splitLine(line, separator) {
  const cell = new RegExp(`(?:"((?:[^"]|"")*)"|([^${separator}]*))${separator}`, "g");
  const matches = [...(line + separator).matchAll(cell)];
  return matches.map((match) => (match[1] ?? match[2]).trim());
}

/** The rows of a table, each with its line's number and its cells by lower-case column. Missing cells are left out. */
function parseTable(text) {
  const lines = text.split(/\r\n|\r|\n/);
  const top = lines.findIndex((line) => /participant_id/i.test(line));
  const separator = ["\t", ";", ","].find((mark) => lines[top]?.includes(mark));
  if (!separator) {
    throw new FileFault("That is not a table of ratings in text. Save it as TSV or CSV.");
  }
  const header = splitLine(lines[top].toLowerCase(), separator);
  const absent = fields.find((field) => !header.includes(field.column.toLowerCase()));
  if (absent) {
    throw new FileFault(`That file has no column ${absent.column}.`);
  }
  const rows = [];
  for (let index = top + 1; index < lines.length; index++) {
    const cells = new Map();
    splitLine(lines[index], separator).forEach((cell, place) => {
      if (!page.missing.includes(cell.toLowerCase())) {
        cells.set(header[place], cell);
      }
    });
    if (cells.has(undefined)) {
      throw new FileFault(`Row ${index + 1} has more cells than the header.`);
    }
    if (cells.size) {
      rows.push({ line: index + 1, cells });
    }
  }
  return rows;
}

function findPerson(row) {
  const participant = row.cells.get("participant_id");
  const session = row.cells.get("session_id");
  const person = page.cases.find((one) => [participant, `sub-${participant}`].includes(one.participant));
  if (session && ![session, `ses-${session}`].includes(person?.session)) {
    return undefined;
  }
  const checksum = row.cells.get("scan_checksum");
  if (checksum && person?.checksum && checksum !== person.checksum) {
    throw new FileFault(`Row ${row.line} is about another scan than this page has under that id. If the scans are the same, delete the column scan_checksum.`);
  }
  return person;
}

function parseGrade(field, cell, line) {
  const word = field.words.findIndex((one) => one.toLowerCase() === cell.toLowerCase());
  if (word >= 0) {
    return field.grades[word];
  }
  const value = Number(cell.replace(",", "."));
  if (field.range && value >= field.range[0] && value <= field.range[1]) {
    return value;
  }
  if (field.grades.includes(value) && !field.only_words) {
    return value;
  }
  throw new FileFault(`Row ${line} has “${cell}” for ${field.column}, which is no grade.`);
}

function parseEntry(row) {
  const entry = { selection: "random" };
  if (row.cells.has("selection")) {
    entry.selection = row.cells.get("selection").toLowerCase().replace(/[^a-z]/g, "") || "chosen";
  }
  for (const field of fields) {
    const cell = row.cells.get(field.column.toLowerCase());
    if (cell !== undefined) {
      entry[field.column] = parseGrade(field, cell, row.line);
    }
  }
  for (const flag of flags) {
    const cell = row.cells.get(flag.toLowerCase())?.toLowerCase();
    if (page.yes.includes(cell)) {
      entry[flag] = true;
    } else if (cell !== undefined && !page.no.includes(cell)) {
      throw new FileFault(`Row ${row.line} has “${cell}” for ${flag}, which is neither true nor false.`);
    }
  }
  return entry;
}

/** Add to an entry what it lacks. Returns the number of grades on which the two differ. */
function mergeEntry(entry, added) {
  let differing = 0;
  if (!isBegun(entry)) {
    entry.selection = added.selection;
  }
  for (const field of fields) {
    const value = added[field.column];
    const own = entry[field.column];
    if (value !== undefined && own === undefined && !entry[field.flag]) {
      entry[field.column] = value;
    } else if (value !== undefined && value !== own) {
      differing++;
    } else if (added[field.flag] && own !== undefined) {
      differing++;
    }
  }
  for (const flag of flags) {
    const graded = fields.some((field) => field.flag === flag && entry[field.column] !== undefined);
    if (added[flag] && !graded) {
      entry[flag] = true;
    }
  }
  return differing;
}

/** Add a file's rows to their own raters' entries: all of them, or none if one is at fault. */
function importText(text, presentRater) {
  const byRater = new Map();
  const counts = { imported: 0, unknown: 0, differing: 0 };
  for (const row of parseTable(text)) {
    const typed = raterName(row.cells.get("rater") ?? presentRater);
    if (!typed) {
      throw new FileFault(`Type your name first, since row ${row.line} names no rater.`);
    }
    const person = findPerson(row);
    if (!person) {
      counts.unknown++;
      continue;
    }
    const rater = [...byRater.keys()].find((name) => name.toLowerCase() === typed.toLowerCase()) ?? typed;
    if (!byRater.has(rater)) {
      byRater.set(rater, loadEntries(rater));
    }
    const entry = getEntry(byRater.get(rater), person);
    counts.differing += mergeEntry(entry, parseEntry(row));
    setEntry(byRater.get(rater), person, entry);
    counts.imported++;
  }
  byRater.forEach((entries, rater) => saveEntries(rater, entries));
  return { raters: [...byRater.keys()], ...counts };
}
