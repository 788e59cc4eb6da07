"""Runs on the target before a module, and halves the time that Python takes to compile it.

Ansible sends a module and its `module_utils` as source in a zip file. Python's importer compiles each file twice, the
first time only to learn its name (`zipimporter.get_filename`).
"""


def _pvbook_install_importer() -> None:
    import os
    import sys
    import zipimport

    class Importer(zipimport.zipimporter):
        def get_filename(self, fullname: str) -> str:
            path = os.path.join(self.archive, self.prefix, fullname.rpartition(".")[2])
            if self.is_package(fullname):
                return os.path.join(path, "__init__.py")
            return path + ".py"

    def find_importer(path: str) -> Importer:
        # Another archive may hold compiled files, and is left to Python.
        if "_payload.zip" not in path:
            raise ImportError(path)
        return Importer(path)

    sys.path_hooks.insert(0, find_importer)


_pvbook_install_importer()
