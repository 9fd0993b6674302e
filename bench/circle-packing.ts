/** The task on which prompts are measured. Its seed has about 4 kB. */
export const STATEMENT = `Pack 26 circles into the unit square so that the sum of their radii is as large as possible.
Circles may differ in size. They may touch, but must not overlap or cross the border. The best known sum is about 2.635.
Good packings mix large circles inside with smaller ones in the corners and along the edges.`;

export const EVALUATOR = `"""Define pack(), which returns 26 tuples (x, y, radius). The score is the sum of the radii."""
import itertools, json, math, os
import candidate

circles = candidate.pack()
assert len(circles) == 26, f"expected 26 circles, got {len(circles)}"
for x, y, r in circles:
    assert 0 <= r <= min(x, y, 1 - x, 1 - y) + 1e-9, f"the circle at ({x:.3f}, {y:.3f}) crosses the border"
for a, b in itertools.combinations(circles, 2):
    assert math.dist(a[:2], b[:2]) >= a[2] + b[2] - 1e-9, f"{a} overlaps {b}"
radii = sorted(r for _, _, r in circles)
print(f"radii: smallest {radii[0]:.4f}, median {radii[13]:.4f}, largest {radii[-1]:.4f}")
print(f"covered area: {sum(math.pi * r * r for r in radii):.4f}")
with open(os.environ["SCIENCE_AGENT_RESULT"], "w") as result:
    json.dump({"valid": True, "metrics": {"score": sum(radii)}}, result)
`;

export const SEED = `"""Packs 26 circles into the unit square: rings of centres, a relaxation, then radii.

The layout is built, not searched for. Centres start on two rings, which leave the corners empty,
so four more go there. A few rounds of repulsion even out the gaps, and each radius then grows
until it meets a neighbour or the border of the square.
"""
import math

COUNT = 26


# EVOLVE-BLOCK-START
def place_centres():
    """One circle in the middle, two rings around it, and one in each corner."""
    centres = [[0.5, 0.5]]
    inner_radius = 0.21
    inner_phase = 0.15
    for index in range(7):
        angle = inner_phase + 2 * math.pi * index / 7
        centres.append([0.5 + inner_radius * math.cos(angle), 0.5 + inner_radius * math.sin(angle)])
    outer_radius = 0.39
    outer_phase = 0.05
    for index in range(14):
        angle = outer_phase + 2 * math.pi * index / 14
        centres.append([0.5 + outer_radius * math.cos(angle), 0.5 + outer_radius * math.sin(angle)])
    corner_inset = 0.08
    for x in (corner_inset, 1 - corner_inset):
        for y in (corner_inset, 1 - corner_inset):
            centres.append([x, y])
    return centres


def relax(centres):
    """Pushes apart the centres that are closer than a comfortable spacing."""
    spacing = 0.19
    step = 0.12
    cooling = 0.93
    for _ in range(12):
        moves = [[0.0, 0.0] for _ in centres]
        for first in range(len(centres)):
            for second in range(first):
                dx = centres[first][0] - centres[second][0]
                dy = centres[first][1] - centres[second][1]
                apart = math.hypot(dx, dy) or 1e-9
                if apart >= spacing:
                    continue
                # The push grows with the overlap, and acts on both circles alike.
                push = step * (spacing - apart) / apart
                moves[first][0] += push * dx
                moves[first][1] += push * dy
                moves[second][0] -= push * dx
                moves[second][1] -= push * dy
        for centre, move in zip(centres, moves):
            centre[0] = keep_inside(centre[0] + move[0])
            centre[1] = keep_inside(centre[1] + move[1])
        step *= cooling
    return centres


def keep_inside(coordinate):
    """A centre on the border could only have a radius of zero."""
    margin = 0.06
    return min(max(coordinate, margin), 1 - margin)


def choose_radii(centres):
    """Starts from a share of the gap to the nearest neighbour, then grows each circle in turn."""
    first_share = 0.42
    radii = []
    for index, centre in enumerate(centres):
        nearest = min(math.dist(centre, other) for at, other in enumerate(centres) if at != index)
        radii.append(min(first_share * nearest, room_to_border(centre)))
    # Growing by a part of the room at a time keeps early circles from taking it all.
    growth = 0.55
    for _ in range(6):
        for index in range(len(centres)):
            radii[index] += growth * (room_for(index, centres, radii) - radii[index])
    return radii


def adjust(centres):
    """A place for further passes over the layout."""
    return centres
# EVOLVE-BLOCK-END


def room_to_border(centre):
    x, y = centre
    return min(x, y, 1 - x, 1 - y)


def room_for(index, centres, radii):
    """The largest radius that this circle can have while the others stay as they are."""
    room = room_to_border(centres[index])
    for other, centre in enumerate(centres):
        if other != index:
            room = min(room, math.dist(centres[index], centre) - radii[other])
    return max(room, 0.0)


def pack():
    """Returns a list of (x, y, radius). A last pass shrinks any circle that still overlaps."""
    centres = adjust(relax(place_centres()))
    assert len(centres) == COUNT
    radii = choose_radii(centres)
    for index in range(COUNT):
        radii[index] = min(radii[index], room_for(index, centres, radii))
    return [(x, y, radius) for (x, y), radius in zip(centres, radii)]
`;
