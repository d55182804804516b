"""Known equalities between dims, as a substitution that brings equal dims to one form."""

from .dims import (
    MAX_DIM_TEXT,
    Atom,
    Dim,
    Expr,
    apply_function,
    atoms_within,
    bounds,
    linear_atoms,
    map_atoms,
    of_atom,
    symbols,
)


class Equalities:
    """Each equality is solved for one atom, which `resolve` then replaces.

    After `a + b == c` and `b == 2`, the solutions are `c -> a + 2` and `b -> 2`: those that are stored are rewritten
    whenever one is added. So `resolve` makes one pass over a dim and never follows a chain, and it ends whatever the
    equalities are. One that cannot be solved is only not used.
    """

    def __init__(self) -> None:
        self.version = 0  # changes whenever `resolve` may
        self.cotangent_sizes: set[str] = set()  # symbols that no other dim is rewritten to, since they come too late
        self._solutions: dict[Atom, Dim] = {}
        self._resolved: dict[Expr, Dim] = {}

    def resolve(self, dim: Dim) -> Dim:
        if isinstance(dim, int) or not self._solutions:
            return dim
        if dim not in self._resolved:
            self._resolved[dim] = map_atoms(dim, self._resolve_atom)
        return self._resolved[dim]

    def _resolve_atom(self, atom: Atom) -> Dim:
        if atom in self._solutions:
            return self._solutions[atom]
        args = tuple(map(self.resolve, atom.args))
        if args == atom.args:
            return of_atom(atom)
        return map_atoms(apply_function(atom.function, args), lambda new: self._solutions.get(new, of_atom(new)))

    def add(self, zero: Dim) -> None:
        """Learn that a resolved dim is 0."""
        for displaced in self._eliminate(zero):
            self._eliminate(self.resolve(displaced))  # what these displace in turn is forgotten

    def _eliminate(self, zero: Dim) -> list[Dim]:
        """Solve for one atom. Return the earlier equalities that were solved for a compound of it."""
        if (solved := _solve(zero, self.cotangent_sizes)) is None:
            return []
        atom, solution = solved
        stale = [old for old in self._solutions if atom in atoms_within(*old.args)]
        displaced = [of_atom(old) - self._solutions.pop(old) for old in stale]
        outdated = [old for old, value in self._solutions.items() if atom in atoms_within(value)]
        self._solutions[atom] = solution
        self._resolved.clear()
        rewritten = {old: self.resolve(self._solutions[old]) for old in outdated}
        for old, value in rewritten.items():
            if len(str(value)) > MAX_DIM_TEXT or old in atoms_within(value):
                del self._solutions[old]
            else:
                self._solutions[old] = value
        self._resolved.clear()
        self.version += 1
        return displaced


def _solve(zero: Dim, avoided: set[str]) -> tuple[Atom, Dim] | None:
    """Solve `zero == 0` for one atom: a compound before a symbol, and an unnamed symbol before a name."""
    solutions: list[tuple[Atom, Dim]] = []
    for atom, factor, rest in linear_atoms(zero):
        solution = -rest // factor
        is_exact = solution * factor == -rest
        is_circular = atom in atoms_within(rest)
        is_unrelated = atoms_within(of_atom(atom)).isdisjoint(atoms_within(rest))
        is_simpler = is_unrelated or len(str(rest)) <= len(atom.text)
        stays_a_size = bounds(solution)[0] >= min(atom.low, 0)
        is_in_time = atom.text in avoided or avoided.isdisjoint(symbols(rest))
        if is_exact and not is_circular and is_simpler and stays_a_size and is_in_time:
            solutions.append((atom, solution))
    return max(solutions, key=lambda pair: (bool(pair[0].args), "." in pair[0].text, pair[0].text), default=None)
