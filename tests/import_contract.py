"""import-linter's contract for code inside a profiled program, whose environment may hold only torch."""

import sys

from importlinter import Contract, ContractCheck, fields, output


class Guest(Contract):
    """All that `packages` import, however indirectly, is ours, torch's or Python's, or is `excused`."""

    packages = fields.ListField(subfield=fields.StringField())
    excused = fields.ListField(subfield=fields.ImportExpressionField())

    def check(self, graph, verbose):
        for each in self.excused:
            for found in graph.find_matching_direct_imports(str(each)):
                graph.remove_import(**found)
        seen, strangers = set(), []
        pending = [module for package in self.packages for module in graph.find_descendants(package)]
        while pending:
            if (module := pending.pop()) in seen:
                continue
            seen.add(module)
            pending.append(module.rpartition(".")[0] or module)  # importing it runs its package too
            for imported in graph.find_modules_directly_imported_by(module):
                if imported.partition(".")[0] == "syncbench":
                    pending.append(imported)
                elif imported not in ("torch", *sys.stdlib_module_names):
                    strangers.append(f"{module} -> {imported}")
        return ContractCheck(kept=not strangers, metadata={"strangers": sorted(strangers)})

    def render_broken_contract(self, check):
        for line in check.metadata["strangers"]:
            output.print_error(line)
