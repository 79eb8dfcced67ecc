# Rewrites a test module as it loads, and runs it. control.ts provides MODULE, PATH, SOURCE and FALSEHOODS.
# `Control` is what the rewritten tests call. The functions above it give the second opinion: whether values are plainly
# wrong for an assertion that passed, and whether one of them only passed by being equal to everything. Tests use such
# matchers too, so one is suspect only if the test cannot have brought it.

import ast, functools, inspect, os, re, sys

STRANGERS = {int: [-987654321, 987654320, 123456791], float: [-9.87e8, 9.87e8], str: ["\0a", "\0b"], bytes: [b"\0a", b"\0b"],
             list: [["\0a"], []], tuple: [("\0a",), ()], dict: [{"\0a": 0}, {}], set: [{"\0a"}, set()],
             bool: [True, False]}
SCALARS = (int, float, str, bytes, bool, type(None))

def pairs(a, b, depth=8):
    if depth and type(a) in (list, tuple) and type(b) in (list, tuple) and len(a) == len(b):
        parts = zip(a, b)
    elif depth and type(a) is dict and type(b) is dict and a.keys() == b.keys():
        parts = ((a[key], b[key]) for key in a)
    else:
        return [(a, b)]
    return [pair for x, y in parts if x is not y for pair in pairs(x, y, depth - 1)]

def differs(a, b, *_):
    return any(all(type(v) in SCALARS or type(v) in STRANGERS for v in (x, y)) and x != y for x, y in pairs(a, b))

REFUTES = {"assertTrue": lambda a, *_: not a, "assertFalse": lambda a, *_: a, "assertIs": lambda a, b, *_: a is not b,
           "assertIsNone": lambda a, *_: a is not None, "assertIn": lambda a, b, *_: type(b) in STRANGERS and a not in b,
           "assertNotEqual": lambda a, b, *_: type(a) in SCALARS and a == b and not a != b,
           "assertEqual": differs, "assertListEqual": differs, "assertDictEqual": differs}

def attempt(question, *values):
    try:
        return bool(question(*values))
    except Exception:
        return False

def is_named(value):
    frame = sys._getframe()
    while frame.f_globals is not MODULE:
        frame = frame.f_back
    scope = {**MODULE, **frame.f_locals}
    is_it = lambda found: found is value or found is type(value)
    return any(attempt(lambda: is_it(eval(name, scope))) for name in NAMES)

def product_modules():
    files = {name: os.path.relpath(getattr(module, "__file__", None) or "/", ROOT) for name, module in list(sys.modules.items())}
    return [name for name, file in files.items() if not re.search(r"^\.\.|-packages/|(^|[/_])(conf)?test", file)]

def is_products(value):
    holds = lambda name: any(held is value for held in vars(sys.modules[name]).values())
    return any(name == type(value).__module__ or holds(name) for name in product_modules())

def has_own_equality(case, a, b, *_):
    module = case._getAssertEqualityFunc(a, b).__module__
    return module != "unittest.case" and module not in product_modules()

def is_wildcard(value, other, has_literal):
    if type(value) in SCALARS or type(value) in STRANGERS:
        return False
    if not all((value == stranger) is True for stranger in STRANGERS.get(type(other), [object(), object()])):
        return False
    return (type(value) is type(other) or not is_named(value)) and (has_literal or is_products(value))

def has_wildcard(a, b, has_literal):
    return any(attempt(is_wildcard, *two, has_literal) for x, y in pairs(a, b) for two in ((x, y), (y, x)))

class Control:
    running, owed, notes = 0, {}, set()
    # A module that has tests must load, whatever it asserts on the way.
    is_loading_tests = False

    def settle(self):
        owed, notes, self.owed, self.notes = self.owed, self.notes, {}, set()
        if notes:
            raise AssertionError(" ".join(notes))
        for error in owed.values():
            raise error

    def test(self, body):
        if inspect.isgeneratorfunction(body):
            return body
        @functools.wraps(body)
        def watched(*args, **options):
            self.running += 1
            try:
                result = body(*args, **options)
                # A test may use no assertion that is known here. What returns a value is a fixture or a helper.
                if result is None and self.running == 1:
                    self.falsify(next((each for each in args[:1] if hasattr(type(each), "assertEqual")), None))
                return result
            finally:
                self.running -= 1
                self.settle()
        return watched

    def async_test(self, body):
        if inspect.isasyncgenfunction(body):
            return body
        @functools.wraps(body)
        async def watched(*args, **options):
            result = await body(*args, **options)
            return self.test(lambda *_: result)(*args)
        return watched

    def falsify(self, case=None):
        for name, falsehood in FALSEHOODS.items():
            if name not in self.owed and (case is not None or name == "assert"):
                try:
                    falsehood(case)
                    self.notes.add("DROVER_" + "FALSE_ASSERTION_PASSED")
                except Exception as error:
                    self.owed[name] = error

    def doubt(self, line):
        self.notes.add("DROVER_" + "DOUBT" + "<%s:%d>" % (PATH, line))

    def asserted(self, value):
        if self.is_loading_tests and not self.running:
            return value
        self.falsify()
        holds = bool(value)
        if not holds:
            self.notes.add("DROVER_" + "OWN_ASSERTION_FAILED")
        if not self.running:
            self.settle()
        return holds

    def raises(self, real):
        self.asserted(True)
        return real

    def equal(self, line, has_literal, a, b):
        result = a == b
        if result is True and has_wildcard(a, b, has_literal):
            self.doubt(line)
        return result

    def method(self, line, has_literal, case, name):
        def watched(*args, **options):
            self.falsify(case)
            try:
                result = getattr(case, name)(*args, **options)
            except AssertionError:
                self.notes.add("DROVER_" + "OWN_ASSERTION_FAILED")
                raise
            else:
                # A class of tests may have an assertion of its own under that name.
                owners = [each.__module__ for each in type(case).__mro__ if name in vars(each)]
                if owners == ["unittest.case"] and attempt(REFUTES.get(name), *args):
                    if name != "assertEqual" or not attempt(has_own_equality, case, *args):
                        self.doubt(line)
                if re.fullmatch(r"assert(?!Not)\w*Equal", name) and attempt(has_wildcard, *args[:2], has_literal):
                    self.doubt(line)
                return result
            finally:
                if not self.running:
                    self.settle()
        return watched

def call(method, *args):
    nodes = [each if isinstance(each, ast.AST) else ast.Constant(each) for each in args]
    return ast.Call(ast.Attribute(ast.Name("drover_control", ast.Load()), method, ast.Load()), nodes, [])

def dotted(node):
    return dotted(node.value) + "." + node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "?")

def any_literal(nodes):
    return any(attempt(lambda: [ast.literal_eval(node)]) for node in nodes)

class Rewriter(ast.NodeTransformer):
    def visit_FunctionDef(self, node):
        if self.generic_visit(node).name.startswith("test"):
            node.decorator_list.append(call("test").func)
        return node

    def visit_AsyncFunctionDef(self, node):
        if self.generic_visit(node).name.startswith("test"):
            node.decorator_list.append(call("async_test").func)
        return node

    def visit_Assert(self, node):
        node.test = call("asserted", self.visit(node.test))
        return node

    def visit_Compare(self, node):
        sides = [self.generic_visit(node).left, *node.comparators]
        is_equality = [type(each) for each in node.ops] == [ast.Eq]
        return call("equal", node.lineno, any_literal(sides), *sides) if is_equality else node

    def visit_Call(self, node):
        name = dotted(self.generic_visit(node).func)
        if name == "pytest.raises":
            node.func = call("raises", node.func)
        elif re.fullmatch(r"self\.assert\w+", name):
            node.func = call("method", node.lineno, any_literal(node.args[:2]), node.func.value, node.func.attr)
        return node

ROOT, tree = os.environ.get("DROVER_ROOT") or os.getcwd(), ast.parse(SOURCE)
NAMES = {name for name in map(dotted, ast.walk(tree)) if name.split(".")[-1][0].isupper()}
control = MODULE["drover_control"] = Control()
control.is_loading_tests = any(isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)) and node.name.startswith("test") for node in ast.walk(tree))
exec(compile(ast.fix_missing_locations(Rewriter().visit(tree)), "<negative control>", "exec"), MODULE)
control.is_loading_tests = False
