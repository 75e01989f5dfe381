"""Makes a random Python program and an edited copy of it, for property tests."""

import copy
from itertools import count

STATEMENTS = [
    "import m{}",
    "from m import a{}, b",
    "x = f({})",
    "y{} = 'é'  # trailing",
    "f(\n    {},\n)",
    "a = 1; b = {}",
    "if x: f({})",
    "s = '''\n# no comment {}'''",
    "'A docstring {}.'",
    "...",
    "pass",
]
DEFINITIONS = [
    "def f{}(x):",
    "def f{}(x, *, y=1) -> int:",
    "@d\n# between\ndef f{}(\n    x,\n):",
    "class C{}:",
    "@d\nclass C{}(B):",
]
COMPOUNDS = [
    ["if c{}:"],
    ["if c{}:", "else:"],
    ["if c{}:", "elif d{}:", "else:"],
    ["for i in r{}:"],
    ["while c{}:", "else:"],
    ["with c{}:"],
    ["try:", "except E{}:"],
    ["try:", "except E{} as e:", "except:"],
    ["try:", "except E{}:", "else:", "finally:"],
    ["try:", "finally:"],
]


def program_pair(chance, header):
    """Return two versions of a file, as bytes. Both begin with `header`."""
    comments = count()

    def block(depth):
        return [statement(depth) for _ in range(chance.randint(1, 4))]

    def statement(depth):
        """A statement is a list of clauses, each of which is [comment, header, block]."""
        choices = [[[one] for one in STATEMENTS], [[one] for one in DEFINITIONS], COMPOUNDS]
        kind = chance.choices(range(3), [3, depth, depth])[0]
        return [
            [
                chance.choice(["", "", "\n", f"# note {next(comments)}.\n"]),
                text.format(chance.randint(0, 5)),
                block(depth - 1) if kind else [],
            ]
            for text in chance.choice(choices[kind])
        ]

    def blocks(top):
        yield top
        yield from (b for one in top for _, _, inner in one if inner for b in blocks(inner))

    def change(top):
        target = chance.choice([top, *blocks(top)])
        at = chance.randrange(len(target))
        match chance.choice(["insert", "delete", "move", "move", "reshape", "wrap"]):
            case "insert":
                target.insert(at, statement(1))
            case "delete" if len(target) > 1:
                del target[at]
            case "move":
                target.insert(chance.randrange(len(target)), target.pop(at))
            case "wrap":
                target[at:] = [[["", "if w:", target[at:]]]]
            case _:  # other headers, over the same blocks
                old, target[at] = target[at], statement(2)
                for before, after in zip(old, target[at], strict=False):
                    after[2] = after[2] and (before[2] or after[2])

    def text(statements, indent=""):
        return "".join(
            "".join(indent + line for line in f"{comment}{code}\n".splitlines(keepends=True))
            + text(inner, indent + "    ")
            for one in statements
            for comment, code, inner in one
        )

    old = block(2) + block(2)
    new = copy.deepcopy(old)
    for _ in range(chance.randint(1, 8)):
        change(new)
    return [
        (chance.choice(["", "", "\ufeff"]) + header + text(side)[: chance.choice([None, -1])])
        .replace("\n", chance.choice(["\n", "\n", "\r\n"]))
        .encode()
        for side in (old, new)
    ]
