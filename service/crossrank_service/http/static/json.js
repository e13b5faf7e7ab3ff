// Browsers differ in whether they say where JSON breaks, so this finds the place itself.
const TOKEN = /[ \t\r\n]*(?:("(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[\da-fA-F]{4})*")|(-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?|true|false|null)|([[\]{}:,]))?/y;

// The offset of the first character that cannot go on from those before it.
function breakIn(text) {
  let token, start, end = 0;
  const next = () => {
    TOKEN.lastIndex = end;
    const [all, string, scalar, mark] = TOKEN.exec(text);
    end += all.length;
    start = end - (string ?? scalar ?? mark ?? "").length;
    token = string ? "string" : scalar ? "scalar" : mark;
    return true;
  };
  const take = (wanted) => token === wanted && next();
  const members = (member, close) => {
    if (take(close)) return true;
    do if (!member()) return false; while (take(","));
    return take(close);
  };
  const pair = () => take("string") && take(":") && value();
  const value = () => take("[") ? members(value, "]") : take("{") ? members(pair, "}") : take("string") || take("scalar");
  next();
  value();
  return start;
}

// The value in a text box. If it is broken, the error names the box and the line, which is selected.
export function readBox(box, empty) {
  const text = box.value.trim() ? box.value : empty;
  try {
    return { text, value: parse(text) };
  } catch {
    const at = Math.min(breakIn(text), text.trimEnd().length);
    const lines = text.slice(0, at).split("\n");
    const rest = text.slice(at).split("\n")[0].slice(0, 20).trim();
    box.setSelectionRange(at, at + rest.length);
    const place = `${box.labels[0].textContent}, line ${lines.length}, column ${lines.at(-1).length + 1}`;
    throw new Error(`${place}: this is not valid JSON, ${rest ? `at ${rest}` : "as it ends too soon"}`);
  }
}

// Long integer ids would be rounded as JavaScript numbers, so they keep the digits that were sent.
export const parse = (text) => JSON.parse(text, (key, value, raw) => Number.isInteger(value) && !Number.isSafeInteger(value) ? raw?.source ?? value : value);
