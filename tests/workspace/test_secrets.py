"""A recognised secret never enters, and `apply` puts it back only where it came from."""

import lab

KEY = "sk_live_51Hq8ZtLw3Xc9Vb2Nm4Kj7Rd"
PRIVATE_KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\nb3BlbnNzaC1rZXk\n-----END OPENSSH PRIVATE KEY-----\n"
ENV = f"PORT=3000\nSTRIPE_KEY={KEY}\nDATABASE_URL=postgres://app:hunter2@db.example.com/app\n"
SEARCH = f"! grep -rsl -e {KEY} -e hunter2 -e b3BlbnNzaC1rZXk"


def write(project, **files):
    for name, text in files.items():
        project.sh(f"mkdir -p \"$(dirname '{name}')\"; printf %s '{text}' > '{name}'")


def test_only_the_secret_values_change_and_other_secret_files_are_left_out(repository):
    write(repository, **{".env": ENV, "deploy": PRIVATE_KEY, "infra/terraform.tfstate": KEY, "backup.txt": f"a {KEY}"})
    write(repository, **{"web/.npmrc": f"//npm.example.com/:_authToken={KEY}\nfund=false\n"})
    repository.sh(f"git remote add origin https://dev:{KEY}@git.example.com/app.git")

    result = repository.run(f"{SEARCH} . /.stockade/git || exit 1; cat .env web/.npmrc; git remote get-url origin; ls")

    port, key, url, _, fund, remote, *names = result.stdout.splitlines()
    assert (port, fund, remote) == ("PORT=3000", "fund=false", "https://git.example.com/app.git")
    assert key.startswith("STRIPE_KEY=sk_live_stockade_placeholder_")
    assert url.startswith("DATABASE_URL=postgres://app:stockade_placeholder_") and url.endswith("@db.example.com/app")
    assert names == ["infra", "src", "web"]
    assert "left out as secret: backup.txt, deploy, infra/terraform.tfstate" in result.stderr


def test_backups_bare_repositories_and_activation_scripts_are_masked_too(project):
    project.sh(f"python3 -m venv --without-pip .venv; echo 'export STRIPE_KEY={KEY}' >> .venv/bin/activate")
    write(project, **{"a.tfvars~": 'password = "hunter2"\n', ".npmrc.swp": "hunter2", ".a.tfvars.swp": "hunter2"})
    write(project, **{"mirror.git/config": "[remote]\nurl = https://dev:hunter2@git.example.com/a\n"})
    write(project, **{".pypirc.bak": "password = hunter2\n", ".env": "VAULT_SECRET_ID=hunter2\n"})

    result = project.run(
        f'{SEARCH} . || exit 1; . .venv/bin/activate; command -v python; cat a.tfvars~; echo "$STRIPE_KEY"'
    )

    python, backup, key = result.stdout.splitlines()
    assert python == f"{project.path}/.venv/bin/python"
    assert "stockade_placeholder_" in backup and "stockade_placeholder_" in key


def test_a_secret_in_a_mounted_cache_stays_out(project):
    write(
        project, **{".cache/huggingface/token": KEY, ".gradle/gradle.properties": "password=hunter2", ".cache/a": "a"}
    )

    result = project.stockade.sh(f"cd '{project.path}'; {SEARCH} . && cat .cache/a", "--mount", project.path)

    assert result.stdout == "a"


def test_a_secret_that_the_host_writes_later_does_not_enter(project):
    write(project, **{".env": "PORT=1\n", "config/dev": "A=1\n"})
    box = project.box()

    project.sh(f"sed -i '$a TOKEN={KEY}' .env; ln -s config/dev .env.local; echo PASSWORD=hunter2 >> config/dev")
    write(project, **{"new/folder/id_rsa": PRIVATE_KEY, "node_modules/a/.env": ENV})

    assert box.ok(f"{SEARCH} . || exit 1; cat .env .env.local | cut -c -8") == "PORT=1\nTOKEN=sk\nA=1\nPASSWORD\n"


def test_staging_a_secret_file_does_not_let_it_in(repository):
    write(repository, **{"secrets.yaml": "password: hunter2\n"})
    repository.run("git add secrets.yaml; git commit -qm trick")
    repository.ok("apply")

    assert "stockade_placeholder_" in repository.run("cat secrets.yaml").stdout


def test_what_git_tracks_enters_and_a_real_looking_secret_is_named(repository):
    write(repository, **{"tests/key.pem": PRIVATE_KEY, ".env.test": f"API_KEY={KEY}\n"})
    repository.sh("git add .; git commit -qm keys")

    result = repository.run("cat tests/key.pem .env.test; git status --short")
    assert result.stdout == f"{PRIVATE_KEY}API_KEY={KEY}\n"
    assert "git tracks .env.test with what looks like a real secret" in result.stderr
    repository.sh("echo PASSWORD=hunter2 >> .env.test")
    assert repository.run("cat .env.test").stdout.startswith(f"API_KEY={KEY}\nPASSWORD=stockade_placeholder_")


def test_apply_puts_each_value_back_under_its_own_key_and_nowhere_else(project):
    write(project, **{".env": ENV})

    project.run(
        '. ./.env; sed -i s/3000/4000/ .env; echo "PUBLIC_NAME=$STRIPE_KEY" >> .env; echo "$STRIPE_KEY" > index.html'
    )

    assert sorted(project.held()) == [".env", "index.html"]
    assert KEY not in project.ok("diff")
    project.ok("apply")
    *kept, moved = (project / ".env").read_text().splitlines(keepends=True)
    assert "".join(kept) == ENV.replace("3000", "4000")
    assert "stockade_placeholder_" in moved and "stockade_placeholder_" in (project / "index.html").read_text()


def test_reveal_lets_a_file_in_for_that_sandbox_only(project):
    write(project, **{".env": ENV})

    assert project.run("mkdir node_modules; cp .env node_modules; cat .env", "--reveal", ".env").stdout == ENV
    project.run(f"{SEARCH} . || exit 1")


def test_secret_takes_its_value_from_the_env_file(project, internet):
    write(project, **{".env": ENV})
    call = '. ./.env; curl -s -H "Authorization: Bearer $STRIPE_KEY" https://api.example.com/user || true'

    project.run(call, "--secret", "STRIPE_KEY@api.example.com")

    assert [each.header("Authorization") for each in internet.requests] == [f"Bearer {KEY}"]


def test_a_call_that_fails_beside_an_unbound_placeholder_names_the_option(project, internet):
    write(project, **{".env": f"STRIPE_KEY={KEY}\n"})
    internet.route("/pay", lambda _, sock: sock.sendall(lab.response(b"", status=401)))
    hint, allow = "--secret STRIPE_KEY@HOST", ("--allow", "api.example.com")

    assert hint in project.run("curl -s https://api.example.com/pay || true").stderr
    assert hint in project.run("curl -s https://api.example.com/pay", *allow).stderr
    assert hint not in project.run("curl -s https://api.example.com/user", *allow).stderr


def test_a_mounted_folder_gets_the_same(project):
    write(project, **{"agent/.credentials.json": KEY, "agent/app/.env": ENV, "agent/bin/tool": "program\n"})
    mounted = project / "agent"
    with lab.box.Box(project.stockade, "--mount", mounted) as box:
        project.sh("sed -i s/PORT/SPORT/ agent/app/.env")
        write(project, **{"agent/.env": ENV})

        assert box.ok(f"cd '{mounted}'; {SEARCH} . || exit 1; ls -A; head -1 app/.env; cat bin/tool; ! cat .env") == (
            "app\nbin\nPORT=3000\nprogram\n"
        )
    revealed = project.stockade.sh(
        f"cat '{mounted}/.credentials.json'", "--mount", mounted, "--reveal", ".credentials.json"
    )
    assert revealed.stdout == KEY
