// Keeps what the user is reading where it is on the screen. A browser's own anchoring is lost when an element is moved
// or replaced, as a group is when the status of its members changes.

const LANDMARKS = 3; // so that one which is sorted elsewhere does not take the page with it

export function keepingPlace(change) {
  const before = scrollY > 0 ? landmarks() : [];
  const members = [...document.querySelectorAll('[id^=group-]:has(> .node > [aria-expanded="true"]) > ul > li')].map(({ id }) => id);
  change();
  for (const group of new Set(members.map((id) => byId(id)?.parentElement.parentElement))) {
    if (group?.id.startsWith("group-")) group.querySelector(".fold").ariaExpanded = "true";
  }
  const shifts = before.filter(([id]) => byId(id)?.offsetHeight).map(([id, top]) => topOf(byId(id)) - top);
  const shift = shifts.sort((a, b) => a - b)[shifts.length >> 1];
  if (Math.abs(shift) >= 1) scrollBy({ top: shift, behavior: "instant" });
}

// The ids of the first elements that begin on the screen, with their tops.
function landmarks() {
  const found = [];
  for (const one of document.querySelectorAll("main [id]:not(#panel, #panel *, dialog, dialog *, button)")) {
    const top = topOf(one);
    if (one.offsetHeight && top >= 0 && top < innerHeight && found.push([one.id, top]) === LANDMARKS) break;
  }
  return found;
}

const byId = (id) => document.getElementById(id);
const topOf = (element) => element.getBoundingClientRect().top;
