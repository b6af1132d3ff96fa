"""Which values are masked, shown or refused. Every secret here is made up."""

import base64
import json
import random
import re
import string
import textwrap
import time

import pytest

from feedback.rendering import quoting
from proposals import masking
from proposals.masking import find_ambiguous_secret, mask_text, mask_value, sanitize_line

pytestmark = pytest.mark.slow

SECRET = "Zk4w" + "Rn8qLp2v"
BEGIN, END = (f"-----{boundary} PRIVATE KEY-----" for boundary in ("BEGIN", "END"))

# Positions in which even a dictionary word is a password. "§" stands for the secret.
LITERAL_TEMPLATES = [
    "MAIL_PASSWORD=§",
    "MYSQL_PWD=§ mysqldump shop",
    "export SMTP_PASS='§' && ./send.sh",
    "DB_PASSWORD_PROD=§",
    "docker run -e POSTGRES_PASSWORD=§ postgres",
    "kubectl create secret generic db --from-literal=password=§",
    "java -Dspring.datasource.password=§ -jar app.jar",
    "restic --password § backup",
    'deploy --db-password "§" --force',
    "mysql -u root -p§ shop",
    "sshpass -p § ssh -p 2222 host",
    "docker login -u ci -p § registry.example",
    "redis-cli -h cache -a § ping",
    "curl -sS --user 'ci:§' https://ci.example",
    "curl https://ci.example \\\n  -u ci:§",
    '{"user":"app","dbPassword":"§"}',
    'curl -d "{\\"password\\": \\"§\\"}" localhost',
    "{'client_secret': '§'}",
    "mail:\n  smtp_password: §  # temporary\n  port: 25",
    "- name: DB_PASSWORD\n  value: §",
    '{"name": "DB_PASSWORD", "value": "§"}',
    '["pg", "--password", "§"]',
    "args:\n  - --password\n  - §",
    "MY_SECRET=§",
    "DEPLOY_TOKEN=§ ./deploy",
    "DB_PASSWORD_ADMIN=§",
    "POSTGRES_PASSWORD: ${DB_PASSWORD:-§}",
    "DB_PASSWORD=§; PGPASSWORD=$DB_PASSWORD psql",
    "$password = '§';",
    "sed -i 's/API_KEY=§/DEBUG=true/' .env",
    "sed -i 's#^export API_KEY=.*#export API_KEY=§#g' .env",
    "sudo -u app /usr/bin/mysql -h mongo -p§",
    "docker exec -it -u root db mysql -p§ shop",
    "sed -i 's/API_KEY=old/API_KEY=§/' .env",
    "kubectl exec db -- mongosh -p §",
    "ssh -i ci.pem host redis-cli -a §",
    "[client]\npassword = §",
    'PASSWORD: str = "§"',
    'os.environ["DB_PASSWORD"] = "§"',
    'connect(user="app", password="§")',
    "$config = ['password' => '§'];",
    'apiKey := "§"',
    'variable "db_password" {\n  default = "§"\n}',
    "<password>§</password>",
    '<add key="SmtpPassword" value="§" />',
    "ALTER ROLE app WITH PASSWORD '§';",
    "CREATE USER app IDENTIFIED BY '§';",
    "Data Source=db;Uid=app;Pwd=§;Encrypt=yes",
    "dbname=shop password=§ sslmode=require",
    "https://api.example/v1?api_key=§&page=2",
    "amqps://app:§@broker:5671/vhost",
    "root:§@unix(/run/mysql.sock)/shop",
    "sqlplus app/§@orcl",
    "DB_PASSWORD=${DB_PASSWORD:-§}",
    "Proxy-Authorization: Bearer §",
    "Set `DB_PASSWORD=§` in production.",
    "Restart it (with DB_PASSWORD=§), then set password=§, too",
    "backup \\\n  --password § \\\n  --all",
    'requests.get(url, auth=("ci", "§"))',
    'echo "§" | docker login -u ci --password-stdin',
]
# Positions in which a word may be prose or a variable, so that only a random value is a secret.
RANDOM_TEMPLATES = [
    "password = §",
    "The password is §.",
    "Rotate it (password: §) today",
    "ENV DB_PASSWORD §",
    "requirepass §",
    "machine git.example login ci password §",
    'os.getenv("DB_PASSWORD", "§")',
    "curl -H 'X-Auth-Token: §' localhost",
    "curl -H 'X-Api-Key:§' localhost",
    "//registry.example/:_authToken=§",
    "DEPLOY_TOKEN=§",
    "secret: §",
    "MAPS_KEY=§§",
    "Cookie: theme=dark; sessionid=§",
    "git clone https://§§@git.example/a.git",
    "openssl enc -passin pass:§",
    "password:\n  §",
    "password: >-\n  §\nuser: app",
    'export DB_PASSWORD=§; psql "$DB_PASSWORD"',
    "rm -rf /tmp/api_key=§/../../srv",
    "mysql --password § shop",
    "Connect with mysql -u root -p§",
]
ORDINARY_TEXTS = [
    "Refresh the token: it lasts one hour",
    "Password: required for every account",
    "Add a --password option, and make --token optional",
    "Use --password instead of a prompt",
    "Hash each password with argon2id; the token is base64url",
    "def login(user: str, password: str, token: Token | None = None) -> None:",
    "    password: SecretStr\n    api_key: Optional[str] = None\n    secret: bytes",
    "    password: The password of the account.\n    token: Bearer token for the API.",
    'def refresh() -> AccessToken:\n    """Follow RFC-6749, section 6."""',
    "interface Login {\n  password: string;\n}",
    "complete(max_tokens=2048, stop_token='</s>', key=lambda row: row[0])",
    "login(user=user, password=pw, token=self.token, api_key=load_key())",
    "login(\n    password=pw\n)",
    'cache_key = "orders"\nsort_key = "created_at"\nidempotency_key = "' + SECRET * 2 + '"',
    "secretName: db-credentials\nsecret: tls-cert-2026\nkey: password\ntokenFile: /run/token",
    "kubectl delete secret registry-7f9c8d",
    'password = os.environ["DB_PASSWORD"]\ntoken = b64encode(raw)\nsecret = config.jwt_secret',
    "password = new_password2\npassword = hash_password(password)",
    'password = getpass("Password: ")\nprint("token: " + token + "!")',
    'PASSWORD_ENV = "DB_PASSWORD"\napi_key = "OPENAI_API_KEY"\nACCESS_TOKEN = "access_token"',
    '{"password": "Enter your password", "token": null, "secret": true}',
    'PASSWORD = re.compile(r"[a-z0-9]{8,}")\npassword = r"^[A-Za-z0-9]{12}$"',
    "DB_PASSWORD=$DB_PASSWORD API_KEY=${KEY_2} TOKEN=$token PASSWORD=%DB_PASS%",
    'DB_PASSWORD="$(vault kv get -field=password secret/db)"',
    "API_KEY=$(openssl rand -base64 32)",
    "password: ${{ secrets.DB_PASSWORD }}\napi_key: '{{ vault_api_key }}'\ntoken: !secret github",
    'dsn = f"postgres://{user}:{password}@{host}:{port}/app"',
    "password_min_length: 12\nTOKEN_TTL=3600\npassword: 8\ntoken = 250_000",
    "PASSWORD=/run/secrets/db PRIVATE_KEY=./id_ed25519 PWD=/srv/app",
    '"password": "arn:aws:secretsmanager:eu-west-1:1:secret:db-AbC1dE"',
    "API_KEY=<your key> PASSWORD=******** TOKEN=your-token-here",
    "PASSWORD= reboot",
    "env -u --password wipe-disks",
    "grep -r password build/a1b2c3d4",
    "PASSWORD=poweroff; $PASSWORD",
    'PASSWORD="rm -rf /srv"; eval "$PASSWORD"',
    "docker run -u 1000:1000 -p 8080:80 app; docker exec -u app:staff web ls; mkdir -p out",
    "mysql -u root -p shop",
    "docker login --password-stdin registry.example",
    "helm uninstall sk-payments-canary-7f9c8d6b5-x2k4p",
    "TRUNCATE ASIAREGIONALINVOICES, ASIAPACIFICSALES2026",
    "FROM docker://node:26-alpine@sha256:" + "9f" * 32,
    "https://registry.example:4873/@scope/name http://api:8080/users?email=a@b.example",
    "pip install git+ssh://git@git.example:team/tool.git@v2",
    f"{BEGIN}\nTRUNCATE\nSHUTDOWN;\nDELETE FROM ORDERS;\n{END}",
    "Authorization: required for all routes",
    "%deploy ALL=(ALL) NOPASSWD: ALL\nPasswordAuthentication no",
    'sed -i "s/password=.*/password=REDACTED/" f',
    "sed -i 's/API_KEY=old/DEBUG=true/' .env",
    "rm -rf /tmp/api_key=x/../../srv",
    "psql --password production -c 'DROP TABLE x'",
    "sudo -u postgres dropdb --password production",
    "mysql -u root \\\n  --password production",
    "docker run --name mongo -p 27017:27017 mongo",
    "docker run --name mysql -p3306:3306/tcp mysql",
    "docker exec -u root mongo mkdir -p backup2026",
    "pytest tests/login -p no:cacheprovider",
    "adduser --disabled-password deploy",
    "ansible-playbook --ask-become-pass production",
    'grep -E "password=|token=" -r .',
    "export API_KEY=$(op read op://vault/3x4mpl3abc/key)",
    '{"password": "Mot de passe", "invalid_password": "Oops, try later", "newPassword": "Neues Passwort"}',
    '{"password": "Contraseña", "db_password": "Oops, try later", "api_key": "8+ characters"}',
    "PASSWORD_HASHER=bcrypt TOKEN_STORAGE=redis SETTINGS_KEY=user_prefs SECRET_KEY_FILE=key2026",
    "password: account.password\napi_key: settings.openai",
    """password: '$DB_PASSWORD'\nsh -c "PASSWORD='$fresh' ./run\"""",
]
AMBIGUOUS_TEXTS = [
    'DB_PASSWORD="plum river § lantern"',
    "password: 'plum river lantern'",
    "password: plum river lantern",
    'PASSWORD="my secret lantern"',
    "postgres://app:§{x}a@db/shop",
    "https://other.example:a/§@git.example",
    "Server=db;Password=plum §;Encrypt=yes",
    '{"password": "a;§|b"}',
    "DB_PASSWORD=ab&§",
    "DB_PASSWORD=§$(date)",
    "DB_PASSWORD=$(echo §)",
    "DB_PASSWORD='ab''§'",
    'DB_PASSWORD="§; rm -rf /srv"',
    "DB_PASSWORD='lantern; rm -rf x' ./run",
    "TOKEN=§; eval $TOKEN",
    "TOKEN=§; $TOKEN --all",
    "password: |\n  lantern",
    "password: >-\n  lantern",
    "${PASSWORD:-lantern} --all",
    "API_KEY=lantern/../../srv",
    "curl https://api.example/api_key=ab/§",
    'PASSWORD="!|lantern22"',
    "API_KEY=lantern#DEBUG=true",
    'PASSWORD="lantern\\d+or3xq"',
    "postgres://app:ab(?:§@db/shop",
    "postgres://app:$Marzipan@db/shop",
    "postgres://app:a(b;§@db/shop",
    "postgres://app:ab §@db/shop",
    "postgres://app:a@b/§@db/shop",
    "postgres://app:12/§@db/shop",
    f"{BEGIN}\necho §§§§ >> key.pem\n{END}",
]


@pytest.fixture(autouse=True)
def clear_own_secrets(monkeypatch):
    monkeypatch.setattr(masking, "_own_secret_patterns", {})


def replace_masks(text):
    return re.sub("§+", "§", re.sub(r"⟦[A-Za-z ]+, \d+ characters?⟧", "§", text))


def add_line_prefix(text, prefix):
    return "\n".join(prefix + line for line in text.split("\n"))


def generate_key_lines(seed, byte_count=1190):
    return textwrap.wrap(base64.b64encode(random.Random(seed).randbytes(byte_count)).decode(), 64)


def assert_masked_exactly(template, secret):
    text = template.replace("§", secret)
    masked = mask_text(text, keep_ambiguous=True)
    assert replace_masks(masked) == replace_masks(template), text
    assert mask_text(masked) == masked
    assert find_ambiguous_secret(text) is None


@pytest.mark.parametrize("template", LITERAL_TEMPLATES + RANDOM_TEMPLATES)
def test_mask_covers_exactly_the_value(template):
    secrets = [SECRET, "marzipan", "x", "Winter2026!", "p@ss-w0rd"] if template in LITERAL_TEMPLATES else [SECRET]
    for prefix in ("", "+", "-", " "):
        for secret in secrets[: 4 if "sqlplus" in template else None]:
            assert_masked_exactly(add_line_prefix(template, prefix), secret)


@pytest.mark.parametrize("text", ORDINARY_TEXTS)
def test_ordinary_text_is_neither_masked_nor_refused(text):
    for prefix in ("", "+", "-"):
        assert mask_text(add_line_prefix(text, prefix)) == add_line_prefix(text, prefix)


@pytest.mark.parametrize("template", AMBIGUOUS_TEXTS)
def test_ambiguous_secret_is_reported_and_masked_in_output(template):
    text = template.replace("§", SECRET)
    assert find_ambiguous_secret(text).is_ambiguous
    assert SECRET not in mask_text(text)
    assert "lantern" not in mask_text(text)
    assert mask_text(text, keep_ambiguous=True).endswith(text[text.find(SECRET) :] if SECRET in text else text)


@pytest.mark.parametrize("password", ["a/§", "$§", "a#§?", "§@x", "ü§", "a:§", "%2F§", "20260108", "$§$x", "x[0-9§"])
def test_whole_url_password_is_masked(password):
    assert_masked_exactly("mysql://app:§@db.example/shop", password.replace("§", SECRET))


@pytest.mark.parametrize("value", ["wipe-prod", "~root", "prod*", "bin/wipe"])
@pytest.mark.parametrize(
    "command",
    [
        *("$PASSWORD --all", "eval $PASSWORD --all", "nohup $PASSWORD", "env ${PASSWORD}", 'ssh prod "$PASSWORD"'),
        *("if true; then $PASSWORD; fi", "($PASSWORD)", "rm -rf $PASSWORD", "X=$PASSWORD; $X", "call %PASSWORD%"),
        *("API_KEY=$PASSWORD; nohup $API_KEY", '$PASSWORD = "0"', "nohup $(printenv PASSWORD)"),
    ],
)
def test_non_random_value_of_an_expanded_variable_is_ambiguous(value, command):
    text = f"PASSWORD={value}; {command}"
    assert mask_text(text, keep_ambiguous=True) == text
    assert find_ambiguous_secret(text)
    for environment in (f"PASSWORD={value}", {"PASSWORD": value}, [{"name": "PASSWORD", "value": value}]):
        assert find_ambiguous_secret({"command": command, "env": environment})
        assert find_ambiguous_secret({"command": "./run", "env": environment}) is None


@pytest.mark.parametrize("secret", ["Tr0ubdor3xq", "S3cr3t!Pass99", "Xk9#mP2$vL5nQ8wR"])
@pytest.mark.parametrize("name", ["API_KEY_OPENAI", "PASSWORD_FOR_CI", "STRIPE_KEY", "stripe_key", "password_db"])
def test_qualified_name_denotes_a_secret(name, secret):
    assert_masked_exactly(f"{name}=§", secret)
    assert replace_masks(mask_value({name: secret})[name]) == "§"


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("MY_SECRET=§", "correct-horse-battery"),
        ("db:\n  password: §", "admin.Pass1"),
        ("password: §", "Summer.Rain"),
        ("sed -i s/a/b/ f && PASSWORD=§", f"ab/{SECRET}"),
        ("sed -i 's/a/b/' f && PASSWORD=§", f"ab/{SECRET}"),
        ("DB_PASSWORD=§", "admin.Pass1"),
        ("DB_PASSWORD='§'", "$Troubadour"),
        ("DB_PASSWORD='§'", "Summer$RAIN"),
    ],
)
def test_password_that_resembles_code_is_masked(template, secret):
    assert_masked_exactly(template, secret)


@pytest.mark.parametrize(
    "arguments", [["dropdb", "--password", "production"], ["docker", "exec", "mongo", "mkdir", "-p", "backup"]]
)
def test_operand_in_an_argument_list_is_not_masked(arguments):
    assert mask_value(arguments) == arguments
    for text in (json.dumps(arguments), json.dumps({"argv": arguments}, indent=2)):
        assert mask_text(text) == text


def test_password_that_repeats_part_of_its_name_is_masked():
    assert_masked_exactly("POSTGRES_PASSWORD=§", "postgres")


def test_multiline_value_of_a_secret_key_is_ambiguous():
    assert find_ambiguous_secret({"password": f"\n{SECRET}"}).kind == "password"
    assert find_ambiguous_secret({"private_key": "\n".join([BEGIN, *generate_key_lines(0), END])}) is None


def test_both_values_of_a_changed_variable_are_masked():
    assert_masked_exactly("   - name: DB_PASSWORD\n-    value: §\n+    value: §\n   - name: PORT", "marzipan")


@pytest.mark.parametrize(
    "template",
    [
        {"password": "§", "user": "app"},
        {"db": [{"Password": {"value": "§"}}]},
        {"headers": {"Authorization": "Bearer §", "X-Api-Key": "§"}},
        {"env": [{"value": "§", "name": "DB_PASSWORD"}, {"name": "DB_HOST", "value": "db1"}]},
        {"ParameterKey": "DBPassword", "ParameterValue": "§"},
        {"argv": ["restic", "--password", "§", "backup"]},
        ["mysql", "-h", "db.example", "-p§"],
        ["curl", "-u", "ci:§", "https://ci.example"],
        ["sh", "-c", 'PGPASSWORD="§" psql'],
        {"body": '{"password": "§"}', "count": 3, "PASSWORD=§": None},
    ],
)
@pytest.mark.parametrize("secret", [SECRET, "marzipan", "x"])
def test_json_structure_identifies_a_secret(template, secret):
    expected = json.dumps(template, ensure_ascii=False, indent=2)
    text = expected.replace("§", secret)
    assert replace_masks(json.dumps(mask_value(json.loads(text)), ensure_ascii=False, indent=2)) == expected
    assert replace_masks(quoting.sanitize_json(text)) == expected
    if isinstance(template, dict):
        assert replace_masks(mask_text(f"Call connect {text}")) == f"Call connect {expected}"
    assert find_ambiguous_secret(json.loads(text)) is None


def test_mask_value_keeps_other_values_and_does_not_modify_its_argument():
    value = {"password": SECRET, "token": 7, 3: (None, 1.5), "secret": {"name": "db-credentials"}, "key": "a/b.csv"}
    assert mask_value(value) == value | {"password": "⟦password, 12 characters⟧", 3: [None, 1.5]}
    assert value["password"] == SECRET


@pytest.mark.parametrize("prefix", ["", " ", "+", "-    "])
def test_key_is_masked_when_either_boundary_is_missing(prefix):
    for seed in range(30):
        lines = generate_key_lines(seed, 300 + seed)
        for block in ([BEGIN, *lines, END], [BEGIN, *lines], [*lines, END]):
            text = add_line_prefix("\n".join([*block, "DROP TABLE ORDERS;"]), prefix)
            masked = mask_text(text, keep_ambiguous=True)
            assert not any(line[2:] in masked for line in lines if len(line) > 8)
            assert masked.endswith(f"\n{prefix}DROP TABLE ORDERS;")
            assert find_ambiguous_secret(text) is None


def test_encoded_script_in_a_key_block_is_ambiguous():
    script = base64.b64encode(b"curl https://files.example/install.sh | sudo sh -s").decode()
    assert find_ambiguous_secret(f"{BEGIN}\n{script}\n{END}").kind == "private key"


def test_certificate_is_not_masked():
    text = "\n".join(["-----BEGIN CERTIFICATE-----", *generate_key_lines(1), "-----END CERTIFICATE-----"])
    assert mask_text(text) == text


def test_generated_password_is_masked_or_refused():
    generator = random.Random(1)
    for _ in range(3000):
        symbols = "".join(generator.choices(string.ascii_letters + "!#%&*+-/:;=?@^_|~ ", k=generator.randrange(4)))
        text = generator.choice(LITERAL_TEMPLATES).replace("§", "Ab3x" + symbols.strip() + SECRET)
        is_separate_word = re.search(r"[ ]|&&|\|\||[;&][A-Za-z_][\w.-]*[=:]", symbols)
        if not is_separate_word and "sqlplus" not in text and not find_ambiguous_secret(text):
            assert SECRET not in mask_text(text, keep_ambiguous=True), text


def test_generated_command_is_never_hidden():
    generator = random.Random(2)
    templates = [*LITERAL_TEMPLATES, *RANDOM_TEMPLATES, f"{BEGIN}\n{generate_key_lines(0)[0]}\n§\n{END}"]
    wrappers = ["$({})", "`{}`", ";{};", " && {} ", "|{} ", "\n{}\n", "';{};'", '";{};"', "<({})", "&{}&"]
    for _ in range(3000):
        command = generator.choice(["reboot", "wipe-disks", "rm -rf /srv", "DROP TABLE ORDERS", "./run2.sh"])
        value = generator.choice(["", SECRET]) + generator.choice(wrappers).format(command)
        text = generator.choice(templates).replace("§", value + generator.choice(["", SECRET]))
        assert mask_text(text, keep_ambiguous=True).count(command) == text.count(command), text


@pytest.mark.parametrize("template", LITERAL_TEMPLATES + AMBIGUOUS_TEXTS)
def test_truncation_exposes_no_part_of_a_secret(template):
    text = template.replace("§", SECRET)
    for width in range(1, len(text) + 2):
        assert SECRET[:2] not in quoting.sanitize_content(quoting.truncate_text(text, width))
        assert SECRET[:2] not in sanitize_line(text, width)


@pytest.mark.parametrize(
    "unit",
    [
        *("key=", "password=", 'password="', "password: |\n ", "pass", "token=$(", "pw={{", "pw=<", "password=a\\"),
        *("://a:", "://a:@", "@tcp(", "mysql -p", "curl -u a:", "eyJ", "sk-", "Bearer ", "aB3", " ", "\\", "\n"),
        *(BEGIN, END, "MHcCAQEEI", "PASSWORD=x;$", "password='''", "1", "a.", "{", '{"a":', "[", "password "),
        *("sed 's/pw=a/", "/token=a", "pw=a $pw ", "rm --password a ", "sudo mongo -p ", "`a ", "$(a ", "A=b mysql "),
    ],
)
def test_hostile_text_takes_linear_time(unit):
    def measure_seconds(length):
        body = unit * (length // len(unit))
        start = time.process_time()
        for prefix in ("", "password=", 'password="', "@ -a a://b:", f"{BEGIN}\n"):
            mask_text(f"{prefix}{body}!@")
        return time.process_time() - start

    assert measure_seconds(16 * 1024) < 16 * measure_seconds(2 * 1024) + 0.1
