//! Exporting tenants, and importing them into another stack.

use super::*;
use foldbook::{
    audit::{DigestCheck, Verifier},
    copy::PendingWork,
};
use foldbook_tests::assert_views_match_history;
use std::io::Cursor;

async fn three_tenants() -> Stack {
    let stack = with_tenants(open_to_the_default_tenant).await;
    for (tenant, amount) in [("acme", 10), ("acme2", 20), ("default", 30)] {
        fill(&stack, tenant, amount).await;
    }
    stack.relay().await;
    stack
}

#[tokio::test]
async fn one_tenant_moves_to_another_stack_with_its_timers_and_repeats_nothing() {
    let source = three_tenants().await;
    let target = with_tenants(open_to_the_default_tenant).await.beside(&source);
    let file = export(&store_of(&source.store, "acme")).await;
    assert!(!String::from_utf8_lossy(&file).contains("acme2"));
    assert!(!String::from_utf8_lossy(&export(&store_of(&source.store, "default")).await).contains("acme"));

    let refusal = async |store: &Store| Copier::of(store).import(Cursor::new(&file)).await.unwrap_err().to_string();
    assert!(refusal(&Stack::ledger().await.store).await.contains("has no tenants"));
    assert!(refusal(&store_of(&target.store, "renamed")).await.contains("keeps its name"));
    Copier::of(&target.store).import(Cursor::new(&file)).await.unwrap();
    resume(&target, "acme").await;
    target.settle().await;
    let api = staff(&target.api, "acme");
    assert_eq!((api.account("b").await.1, target.published().len()), (9, 0));
    assert_eq!(target.api.get("/accounts/b").await.status, 404);
    target.clock.advance(std::time::Duration::from_secs(4 * 86_400));
    target.settle().await;
    assert_eq!(api.account("b").await.1, 7, "its timer came along");
}

#[tokio::test]
async fn a_whole_export_holds_every_tenant() {
    let source = three_tenants().await;
    let target = with_tenants(open_to_the_default_tenant).await.beside(&source);
    let file = export(&source.store).await;
    let imported = Copier::of(&target.store).import(Cursor::new(&file)).await.unwrap();
    assert_eq!(Copier::of(&target.store).import(Cursor::new(&file)).await.unwrap().commits_present, imported.commits);
    target.settle().await;
    for (tenant, amount) in [("acme", 10), ("acme2", 20), ("default", 30)] {
        let api = staff(&target.api, tenant);
        assert_eq!(api.get("/views/account-summary/b").await.ok()["data"]["balance"], amount - 1);
        assert_views_match_history(&api, &["b"]).await;
    }
    let mut digest = Vec::new();
    Verifier::of(&source.store).verify(None, &mut digest).await.unwrap();
    let found = DigestCheck::of(&target.store).verify_against(None, &digest[..]).await.unwrap();
    assert_eq!((found.digest_heads, found.problem_count), (12, 0));
}

#[tokio::test]
async fn an_import_cannot_change_when_a_consumer_joined_for_other_tenants() {
    let source = with_tenants(|| App::new("ledger").aggregate::<ledger::account::Account>()).await;
    staff(&source.api, "acme").open_account("a", 5).await;
    let file = export(&store_of(&source.store, "acme")).await;
    let (empty, busy) =
        (with_tenants(open_to_the_default_tenant).await, with_tenants(open_to_the_default_tenant).await);
    staff(&busy.api, "other").open_account("a", 5).await;

    let refusal = Copier::of(&busy.store).import(Cursor::new(&file)).await.unwrap_err().to_string();
    assert!(refusal.contains("give it a SINCE time") && items_of(&busy, "acme").await.is_empty(), "{refusal}");
    assert_eq!(Copier::of(&empty.store).import(Cursor::new(&file)).await.unwrap().commits, 2);
}

#[tokio::test]
async fn an_import_does_not_let_a_consumer_loose_on_a_paused_tenants_history() {
    let source = with_tenants(ledger::app).await;
    staff(&source.api, "acme").open_account("a", 5).await;
    let file = export(&source.store).await;
    let target = with_tenants(|| App::new("ledger").aggregate::<ledger::account::Account>()).await;
    staff(&target.api, "other").open_account("a", 5).await;
    pause(&target, "other").await;
    let deployed = target.deploy(ledger::app()).await;
    let import =
        async || Copier::of(&deployed.store).with_pending_work(PendingWork::Drop).import(Cursor::new(&file)).await;
    let catch_up = async || {
        for _ in 0..3 {
            target.clock.advance(std::time::Duration::from_secs(900));
            target.relay_on(&deployed).await;
            deployed.tick().await;
        }
    };
    catch_up().await;
    assert!(import().await.unwrap_err().to_string().contains("a paused tenant's history"));
    TenantAdmin::of(&deployed.store).resume(&"other".parse().unwrap(), false).await.unwrap();
    catch_up().await;
    import().await.unwrap();
    catch_up().await;
    assert_eq!(target.published().len(), 0);
}
